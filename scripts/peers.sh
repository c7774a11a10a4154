#!/usr/bin/env bash
# Installs the programs that the sinks and the views are tested against, and prints the folder of those that are not on PATH.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

need kcat kcat
need socat socat
need sqlite3 sqlite3
need tmux tmux
need chromium chromium
"$(python_tools)/pip" install --quiet --disable-pip-version-check jsonschema==4.26.0 mcp==2.4.1 opentelemetry-proto==1.46.2 rotel==0.0.1a15 >&2

# server COMMAND DEBIAN_PACKAGE: unpacked, since installing it would start it as a service.
server() {
  has "$1" || [ -x "$cache/peers/usr/bin/$1" ] && return
  has apt-get || die "put $1 on PATH, and try again"
  say "unpacking $2"
  mkdir -p "$cache/peers"
  as_root apt-get update -qq >&2
  (cd "$cache/peers" && apt-get download -qq "$2" && dpkg-deb --extract "$2"_*.deb . && rm "$2"_*.deb) >&2
}

server prometheus prometheus
# Later Debian releases have a package of its own for it.
server promtool promtool
server prometheus-alertmanager prometheus-alertmanager
# Debian's Alertmanager looks for its templates here and nowhere else.
templates=usr/share/prometheus/alertmanager
if [ -d "$cache/peers/$templates" ] && [ ! -e "/$templates/default.tmpl" ]; then
  as_root install -D --mode 644 --target-directory "/$templates" "$cache/peers/$templates"/*.tmpl
fi

# `go tool pprof` compiles this same program at its first use, which would take a test a minute.
if [ ! -x "$cache/peers/usr/bin/pprof" ]; then
  conda_package "$cache/go" go-nocgo=1.26.3
  say "building pprof"
  go=(env -u GOROOT -u GOFLAGS "XDG_CONFIG_HOME=$cache/go/config" "GOCACHE=$cache/go/built" GOTOOLCHAIN=local CGO_ENABLED=0 "$cache/go/bin/go")
  "${go[@]}" telemetry off
  "${go[@]}" build -o "$cache/peers/usr/bin/pprof" cmd/pprof
  rm -rf "$cache/go/built"
fi
echo "$cache/peers/usr/bin"
