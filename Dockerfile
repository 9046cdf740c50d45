# The two stages share a Debian release, so that the command finds the glibc that it was linked to.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --bin ferryline \
    && mv target/release/ferryline /ferryline \
    && rm -rf target

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 ferryline \
    && useradd --uid 10001 --gid 10001 --create-home ferryline
COPY LICENSE /usr/share/doc/ferryline/LICENSE
COPY --from=build /ferryline /usr/local/bin/ferryline
# Kubernetes can check `runAsNonRoot` only against a number.
USER 10001:10001
WORKDIR /home/ferryline
# The HTTP API, and the peer port of docs/deployment.md.
EXPOSE 7420 7422
ENTRYPOINT ["ferryline"]
CMD ["--help"]
