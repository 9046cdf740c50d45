# A tag such as v1.2.3 makes a draft release, with the command, the wheels and the container images.
#
# To push the image too, set the repository variable IMAGE_REPOSITORY to HOST/OWNER/NAME, and the
# secrets REGISTRY_USER and REGISTRY_PASSWORD. The push does not wait for the draft to be published.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

env:
  # The Dockerfile names it too.
  RUST_VERSION: "1.95"

jobs:
  version:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the crates' version
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi

  # The command is taken from the image, so that Lance is built once for both.
  linux:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, arch: arm64, target: aarch64-unknown-linux-gnu }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      IMAGE: ferryline:${{ github.ref_name }}-${{ matrix.arch }}
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --tag "$IMAGE" .
      - run: docker run --rm --network none "$IMAGE" --version
      - name: Pack the command and the image
        run: |
          mkdir dist
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/ferryline" .
          tar -czf "dist/ferryline-$GITHUB_REF_NAME-$TARGET.tar.gz" ferryline LICENSE
          docker save "$IMAGE" | gzip > "dist/ferryline-$GITHUB_REF_NAME-image-$ARCH.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: linux-${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  macos:
    needs: version
    runs-on: macos-15
    timeout-minutes: 180
    permissions:
      contents: read
    env:
      CARGO_PROFILE_RELEASE_STRIP: symbols
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal --no-self-update
      - run: cargo "+$RUST_VERSION" build --release --locked --bin ferryline
      - run: target/release/ferryline --version
      - name: Pack the command
        run: |
          mkdir dist
          cp target/release/ferryline .
          tar -czf "dist/ferryline-$GITHUB_REF_NAME-aarch64-apple-darwin.tar.gz" ferryline LICENSE
      - uses: actions/upload-artifact@v6
        with:
          name: macos-arm64
          path: dist
          if-no-files-found: error

  wheels:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUST_VERSION }}
          target: ${{ matrix.target }}
          # On Linux it builds in a container with this old glibc, so that most systems take the wheel.
          manylinux: "2_28"
          args: --release --out dist
      - name: Install the wheel, and run its command
        run: |
          python -m pip install dist/*-abi3-*.whl
          ferryline --version
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  # The only job that may write to the repository. It runs none of the code that was built.
  draft:
    needs: [linux, macos, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Make the draft
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum ferryline-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" ferryline-* SHA256SUMS --draft --verify-tag \
            --title "Ferryline ${GITHUB_REF_NAME#v}" \
            --notes "See the [changelog]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md)."

  push-image:
    needs: draft
    if: vars.IMAGE_REPOSITORY != ''
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: linux-*
          merge-multiple: true
      - name: Push both images under one tag
        env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_PASSWORD"
          image="$REPOSITORY:$GITHUB_REF_NAME"
          for arch in amd64 arm64; do
            docker load --input "ferryline-$GITHUB_REF_NAME-image-$arch.tar.gz"
            docker tag "ferryline:$GITHUB_REF_NAME-$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
