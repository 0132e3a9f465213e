# shellcheck shell=bash
# Helpers that the scripts share.

fail() {
  echo "error: $*" >&2
  exit 1
}

# Installs the Debian packages that are missing, or names the command where it lacks the right.
need_packages() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu: make sure that you have the equivalents of: $*" >&2
    return
  fi
  for package in "$@"; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" -ne 0 ]; then
    sudo -n true 2>/dev/null ||
      fail "packages are missing; run: sudo apt-get update && sudo apt-get install -y ${missing[*]}"
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Sets QUORATE to a release build of this checkout, unless it already names a binary.
build_quorate() {
  [ -z "${QUORATE:-}" ] || return 0
  QUORATE=$(
    cd "$(dirname "${BASH_SOURCE[0]}")/.." &&
      scripts/setup >&2 &&
      cargo build --release --locked >&2 &&
      cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
  )/release/quorate || fail "the build failed"
}

# wait_until WHAT COMMAND...: repeats the command, silently, until it succeeds or two minutes have passed.
wait_until() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" &>/dev/null; do
    [ $SECONDS -lt $deadline ] || fail "gave up waiting until $what"
    sleep 0.3
  done
}

# Prints a jq filter's result for standard input. Fails if it is false or null, and also for no input,
# which plain 'jq --exit-status' lets pass.
pick() { jq --exit-status --null-input "input | $1"; }
