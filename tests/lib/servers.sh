# Starts servers on loopback, in a scratch folder. All of it is gone when the script ends.

SCRATCH=$(mktemp -d /tmp/dispatchd-test.XXXXXX)
chmod 755 "$SCRATCH"
STARTED=()

clean_up() {
  [ ! -f "$SCRATCH/postgres/postmaster.pid" ] || as_postgres pg_ctl stop --silent -D "$SCRATCH/postgres" --mode=immediate
  [ ${#STARTED[@]} -eq 0 ] || kill "${STARTED[@]}" 2>/dev/null || true
  wait
  rm -rf "$SCRATCH"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# await LOG COMMAND...: waits for the command to succeed, and shows the log if it never does.
await() {
  local log=$1
  shift
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  cat "$log" >&2
  return 1
}

as_postgres() {
  if [ "$(id -u)" = 0 ]; then
    (cd "$SCRATCH" && runuser -u nobody -- "$(command -v "$1")" "${@:2}")
  else
    "$@"
  fi
}

# With passwords and with no superuser, as on a managed service. Arguments go to the server.
start_postgres() {
  local data=$SCRATCH/postgres port
  port=$(free_port)
  mkdir "$data"
  [ "$(id -u)" != 0 ] || chown nobody "$data"
  as_postgres initdb -D "$data" -U postgres -E UTF8 --locale=C --auth-local=trust --auth-host=md5 >/dev/null
  as_postgres pg_ctl start --silent --wait -D "$data" -l "$data/log" \
    -o "-c listen_addresses=127.0.0.1 -c port=$port -c unix_socket_directories=$data -c max_connections=600 $*"
  as_postgres psql -Xq -h "$data" -p "$port" -U postgres -c "CREATE ROLE tester LOGIN CREATEDB CREATEROLE PASSWORD 'tester'"
  export DISPATCHD_TEST_POSTGRES=postgres://tester:tester@127.0.0.1:$port/postgres
}

start_nats() {
  local port
  port=$(free_port)
  # Each test's stream reserves room that it never fills. By default, the disk's free space would limit their number.
  echo "jetstream { store_dir: '$SCRATCH/nats', max_file_store: 1TB }" >"$SCRATCH/nats.conf"
  nats-server --addr 127.0.0.1 --port "$port" --config "$SCRATCH/nats.conf" --user tester --pass tester \
    2>"$SCRATCH/nats.log" &
  STARTED+=($!)
  await "$SCRATCH/nats.log" grep -q 'Server is ready' "$SCRATCH/nats.log"
  export DISPATCHD_TEST_NATS=nats://tester:tester@127.0.0.1:$port
}
