# What the optional tests need. Each function exports the variable that turns its tests on.

# install_pylance VENV
install_pylance() {
  [ -x "$1/bin/python" ] || python3 -m venv "$1"
  "$1/bin/python" -m pip install --quiet pylance==15.0.0 duckdb==2.0.1 polars==2.2.0 ruff==0.17.8 mypy==2.5.0
  export FERRYLINE_TEST_PYTHON="$1/bin/python"
}

# start_minio PREFIX: serves an empty bucket on a free loopback port until the shell exits.
start_minio() {
  [ -x "$1/bin/minio" ] || micromamba create --yes --quiet --prefix "$1" --channel conda-forge minio-server
  local port
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  minio_data=$(mktemp -d)
  mkdir -p "$minio_data/drive/ferryline-test"
  MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=ferryline MINIO_ROOT_PASSWORD=not-a-secret \
    "$1/bin/minio" server "$minio_data/drive" --address "127.0.0.1:$port" > "$minio_data/log" 2>&1 &
  minio_pid=$!
  trap 'kill "$minio_pid"; wait "$minio_pid" || true; rm -rf "$minio_data"' EXIT
  export FERRYLINE_TEST_S3="http://127.0.0.1:$port"
  for _ in $(seq 300); do
    curl --silent --fail --noproxy '*' "$FERRYLINE_TEST_S3/minio/health/cluster" && return
    sleep 0.1
  done
  cat "$minio_data/log" >&2
  return 1
}

# install_prometheus PREFIX: unpacks Debian's packages, which would start a service if installed.
install_prometheus() {
  if [ ! -x "$1/usr/bin/promtool" ]; then
    local apt=(-qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o APT::Sandbox::User=root)
    mkdir -p "$1/lists/partial" "$1/cache"
    apt-get "${apt[@]}" update
    (cd "$1" && apt-get "${apt[@]}" download prometheus)
    # Newer releases have promtool in a package of its own.
    (cd "$1" && apt-get "${apt[@]}" download promtool 2> /dev/null) || true
    for package in "$1"/*.deb; do dpkg-deb --extract "$package" "$1"; done
  fi
  export FERRYLINE_TEST_PROMETHEUS="$1/usr/bin"
}
