# What the optional tests need. Each function exports the variable that turns its tests on.

service_pids=()
service_data=$(mktemp -d)
trap 'kill "${service_pids[@]}" 2> /dev/null || true; wait || true; rm -rf "$service_data"' EXIT

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# await_service LOG CURL_ARGUMENTS...
await_service() {
  for _ in $(seq 600); do
    curl --silent --output /dev/null --noproxy '*' "${@:2}" && return
    sleep 0.1
  done
  cat "$1" >&2
  return 1
}

PYTHON_READERS=(pylance==15.0.0 pandas==3.1.2 polars==2.2.0 lancedb==0.42.1)
PYTHON_CHECKERS=('pytest==9.*' ruff==0.17.8 mypy==2.5.0)

# Makes an environment in the folder $1, with the wheel of cargo's profile $2.
install_wheel() {
  python3 -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet 'maturin==1.*'
  "$1/bin/maturin" build --quiet --profile "$2" --out "$1/wheels"
  "$1/bin/python" -m pip install --quiet "$1"/wheels/*.whl
}

# install_pylance VENV
install_pylance() {
  [ -x "$1/bin/python" ] || python3 -m venv "$1"
  "$1/bin/python" -m pip install --quiet "${PYTHON_READERS[@]}" "${PYTHON_CHECKERS[@]}" 'azure-storage-blob==12.*' duckdb==2.0.1
  export FERRYLINE_TEST_PYTHON="$1/bin/python"
}

# install_node_client PREFIX: LanceDB's, without the model runtimes that it can do without.
install_node_client() {
  local version=0.37.1 machine
  machine=$(node --print process.arch)
  [ -d "$1/node_modules/@lancedb/lancedb" ] || npm install --silent --prefix "$1" --omit=optional --ignore-scripts \
    "@lancedb/lancedb@$version" "@lancedb/lancedb-linux-$machine-gnu@$version" apache-arrow@18.1.0
  export FERRYLINE_TEST_NODE="$1/node_modules"
}

# start_minio PREFIX: serves an empty bucket on a free loopback port until the shell exits.
start_minio() {
  [ -x "$1/bin/minio" ] || micromamba create --yes --quiet --prefix "$1" --channel conda-forge minio-server
  local port
  port=$(free_port)
  mkdir -p "$service_data/drive/ferryline-test"
  MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=ferryline MINIO_ROOT_PASSWORD=not-a-secret \
    "$1/bin/minio" server "$service_data/drive" --address "127.0.0.1:$port" > "$service_data/minio.log" 2>&1 &
  service_pids+=($!)
  export FERRYLINE_TEST_S3="http://127.0.0.1:$port"
  await_service "$service_data/minio.log" --fail "$FERRYLINE_TEST_S3/minio/health/cluster"
}

# start_azurite PREFIX: the same with an empty container. It needs install_pylance first.
start_azurite() {
  [ -x "$1/node_modules/.bin/azurite-blob" ] || npm install --silent --prefix "$1" azurite@3.35.0
  local port key=bm90LWEtc2VjcmV0
  port=$(free_port)
  (cd "$service_data" && AZURITE_ACCOUNTS="ferryline:$key" exec "$1/node_modules/.bin/azurite-blob" --silent \
    --blobHost 127.0.0.1 --blobPort "$port" --disableTelemetry --inMemoryPersistence --skipApiVersionCheck) \
    > "$service_data/azurite.log" 2>&1 &
  service_pids+=($!)
  export FERRYLINE_TEST_AZURE="http://127.0.0.1:$port/ferryline"
  await_service "$service_data/azurite.log" "$FERRYLINE_TEST_AZURE"
  NO_PROXY=127.0.0.1 "$FERRYLINE_TEST_PYTHON" - "$FERRYLINE_TEST_AZURE" "$key" <<'PYTHON'
import sys
from azure.storage.blob import BlobServiceClient
account = {"account_name": "ferryline", "account_key": sys.argv[2]}
BlobServiceClient(sys.argv[1], account).create_container("ferryline-test")
PYTHON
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
