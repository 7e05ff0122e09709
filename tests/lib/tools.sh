# Finds or installs the programs that the checks use, and puts them on PATH.

TOOLS=${DISPATCHD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/dispatchd-tests}
mkdir -p "$TOOLS"
PATH=$PATH:/usr/sbin

has() { command -v "$1" >/dev/null; }

missing() {
  echo "$1 is missing, and could not be installed. Install it, or install micromamba, and run this again." >&2
  exit 1
}

# from_conda FOLDER PACKAGE...
from_conda() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  "$conda" create --yes --quiet --prefix "$TOOLS/$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# from_system DEBIAN_PACKAGE BREW_FORMULA
from_system() {
  if has apt-get; then
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$1" >&2
  else
    has brew && brew install "$2"
  fi
}

# unpack_debian FOLDER PACKAGE: for a package that would start a service if it were installed.
unpack_debian() {
  has apt-get || return 1
  local sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  mkdir -p "$TOOLS/$1"
  (
    cd "$TOOLS/$1" &&
      { apt-get download -qq "$2" 2>/dev/null || { $sudo apt-get update -qq && apt-get download -qq "$2"; }; } &&
      dpkg-deb --extract ./*.deb . && rm ./*.deb
  )
}

# Debian keeps the server's programs off PATH.
find_postgres() {
  local folder
  for folder in /usr/lib/postgresql/*/bin "$(pg_config --bindir 2>/dev/null)" "$TOOLS/postgresql/bin"; do
    if [ -x "$folder/initdb" ]; then
      PATH=$folder:$PATH
      return
    fi
  done
  return 1
}

need_postgres() {
  find_postgres && return
  # Postgres will not run as root, and another user may not be able to enter root's cache.
  if [ "$(id -u)" = 0 ]; then
    from_system postgresql postgresql || from_conda postgresql postgresql
  else
    from_conda postgresql postgresql || from_system postgresql postgresql
  fi || true
  find_postgres || missing Postgres
}

need_nats() {
  PATH=$PATH:$TOOLS/nats-server/bin
  has nats-server || from_conda nats-server nats-server || from_system nats-server nats-server || missing nats-server
}

need_grpcurl() {
  PATH=$PATH:$TOOLS/grpcurl/bin
  has grpcurl || from_conda grpcurl grpcurl || from_system grpcurl grpcurl || missing grpcurl
}

need_strace() {
  [ "$(uname)" = Linux ] || return 0
  PATH=$PATH:$TOOLS/strace/bin
  has strace || from_conda strace strace || from_system strace strace || missing strace
}

# From the system, since a sandbox sees only the system's programs.
need_sandbox() {
  local program
  for program in bwrap:bubblewrap git:git curl:curl; do
    [ -x "/usr/bin/${program%:*}" ] || from_system "${program#*:}" "${program#*:}" || missing "${program#*:}"
  done
}

need_chromium() { has chromium || from_system chromium chromium || missing chromium; }

need_cargo_deny() {
  PATH=$PATH:$TOOLS/cargo-deny/bin
  has cargo-deny || from_conda cargo-deny cargo-deny || cargo install --locked --root "$TOOLS/cargo-deny" cargo-deny
}

# Helm 3 installs and rolls back differently.
need_helm() {
  PATH=$TOOLS/helm/bin:$PATH
  [[ $(helm version --short 2>/dev/null) == v4.* ]] || from_conda helm kubernetes-helm=4.2 || missing "Helm 4"
}

need_kubernetes() {
  PATH=$TOOLS/kubernetes/bin:$PATH
  has kube-apiserver && has etcd && has kubectl && return
  from_conda kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd || missing "kube-apiserver, etcd or kubectl"
}

# conda-forge's Prometheus comes without it. Debian 13 gives it a package of its own.
need_promtool() {
  PATH=$PATH:$TOOLS/promtool/usr/bin
  has promtool && return
  unpack_debian promtool prometheus || { has brew && brew install prometheus; } || true
  has promtool || unpack_debian promtool promtool || missing promtool
}

# Exim and Dovecot, with the libraries that the system lacks.
need_mail_servers() {
  [ ! -f "$TOOLS/mail/complete" ] || return 0
  local package packages=(exim4-daemon-light dovecot-core dovecot-imapd)
  rm -rf "$TOOLS/mail"
  for package in "${packages[@]}"; do
    unpack_debian mail "$package" || missing "$package"
  done
  # It comes setuid, and has no need to be.
  chmod u-s "$TOOLS/mail/usr/sbin/exim4"
  for package in $(apt-get install --simulate --no-install-recommends "${packages[@]}" libnss-wrapper | awk '/^Inst lib/ { print $2 }'); do
    unpack_debian mail "$package" || missing "$package"
  done
  touch "$TOOLS/mail/complete"
}

need_compose() {
  PATH=$TOOLS/docker-compose/bin:$PATH
  has docker-compose || from_conda docker-compose docker-compose || missing docker-compose
}

need_node() {
  PATH=$TOOLS/node/bin:$PATH
  has npm || from_conda node nodejs || from_system npm node || missing npm
}

# from_npm PROGRAM PACKAGE VERSION
from_npm() {
  local folder=$TOOLS/$1-$3
  PATH=$folder/node_modules/.bin:$TOOLS/node/bin:$PATH
  [ -x "$folder/node_modules/.bin/$1" ] && return
  need_node
  npm install --silent --no-audit --no-fund --prefix "$folder" "$2@$3"
}

# One version, since versions format differently.
need_biome() { from_npm biome @biomejs/biome 2.6.11; }

need_typescript() { from_npm tsc typescript 5.9.3; }

need_dockerfile_linter() { from_npm dockerfile-utils dockerfile-utils 0.16.3; }

# need_packages FOLDER PACKAGE_JSON
need_packages() {
  need_node
  cmp -s "$2" "$TOOLS/$1/installed.json" && return
  mkdir -p "$TOOLS/$1"
  cp "$2" "$TOOLS/$1/package.json"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$TOOLS/$1"
  cp "$2" "$TOOLS/$1/installed.json"
}

# need_agent_native FOLDER: only the package itself, below FOLDER. Its A2A client needs none of its hundreds of
# dependencies but jose, which the A2A SDK brings.
need_agent_native() {
  local version=0.133.3
  AGENT_NATIVE=$TOOLS/$1/agent-native-$version
  [ -f "$AGENT_NATIVE/package.json" ] && return
  mkdir -p "$AGENT_NATIVE"
  (cd "$AGENT_NATIVE" && tar -xzf "$(npm pack --silent "@agent-native/core@$version")" --strip-components=1 && rm ./*.tgz)
}

# need_python FOLDER REQUIREMENTS
need_python() {
  local venv=$TOOLS/$1
  if ! cmp -s "$2" "$venv/requirements.txt"; then
    python3 -m venv --clear "$venv" || { from_system python3-venv python && python3 -m venv --clear "$venv"; } || missing Python
    "$venv/bin/pip" install --quiet --requirement "$2"
    cp "$2" "$venv/requirements.txt"
  fi
  PATH=$venv/bin:$PATH
}

# The binary that a benchmark measures.
need_release() {
  [ -n "${BENCH_DISPATCHD:-}" ] || cargo build --release --locked
  BENCH_DISPATCHD=${BENCH_DISPATCHD:-target/release/dispatchd}
}
