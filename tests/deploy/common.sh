# shellcheck shell=bash
# Shared by the checks in this folder, which need root and are not part of CI.
# Each runs in a scratch folder, and in a network namespace of its own that has only loopback.
set -euo pipefail

if [[ -z ${WHET_ISOLATED:-} ]]; then
  WHET_ISOLATED=1 exec unshare --net --uts "$0" "$@"
fi
hostname localhost
ip link set lo up
# With 127.0.0.1 as the only address, glibc resolves no name for a program that asks AI_ADDRCONFIG.
ip address add 127.0.0.2/8 dev lo

root=$(cd "$(dirname "$0")/../.." && pwd)
program=$(realpath "${WHET_PROGRAM:-$root/build/bin/whet}")
scratch=$(mktemp -d)
cd "$scratch"
mkdir bin
cp "$program" bin/whet
export PATH=$scratch/bin:$PATH WHET_CORE_CLAIMS=$scratch/cores
unset WHET_DB WHET_SERVER WHET_CA WHET_TOKEN WHET_TOKEN_FILE

started=()
tidy_up() { :; }  # A check may replace this. It runs while its servers still do.
finish() {
  local status=$? i
  ((status == 0)) || tail -n 15 "$scratch"/*.log >&2 || true
  tidy_up || true
  for ((i = ${#started[@]} - 1; i >= 0; i--)); do
    if kill "${started[i]}" 2>/dev/null; then wait "${started[i]}" || true; fi
  done
  rm -rf "$scratch"
  ((status != 0)) || echo "$(basename "$0"): passed"
}
trap finish EXIT
trap 'exit 1' INT TERM

# start NAME COMMAND...: runs the command until the check ends, with its output in NAME.log.
start() {
  "${@:2}" >"$1.log" 2>&1 &
  started+=($!)
}

# await WHAT COMMAND...: repeats the command until it succeeds.
await() {
  local give_up=$((SECONDS + 45))
  until "${@:2}" >await.log 2>&1; do
    ((SECONDS < give_up)) || { echo "gave up waiting for $1" >&2 && exit 1; }
    sleep 0.5
  done
  echo "ok: $1"
}

# As in docs/fleet.md. Writes cert.pem, key.pem, tokens, worker.token and ci.token.
make_credentials() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 -subj /CN=whet \
    -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem 2>/dev/null
  whet token add workers --role worker --tokens tokens >worker.token
  whet token add ci --role submit --tokens tokens >ci.token
}

as_ci() { whet "$@" --server localhost:7461 --ca cert.pem --token-file ci.token; }
has_workers() { as_ci status --json | jq -e ".workers | length == $1"; }

tune_something() {
  as_ci tune "$root/docs/demo.whet" --trials 8 --time 60s --json | jq -e '.trials == 8' >/dev/null
  echo "ok: a job was tuned"
}
