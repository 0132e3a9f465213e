# shellcheck shell=bash
# Helpers that the scripts share.

# The commit of release 0.1.0.
RELEASE=4118a5a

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

# need_cargo_tool NAME VERSION: puts it on the PATH, building it once. A debug build is quick enough.
need_cargo_tool() {
  local root=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/$1-$2
  [ -x "$root/bin/$1" ] || cargo install --locked --debug --root "$root" "$1@$2" >&2
  export PATH="$root/bin:$PATH"
}

# need_conda_package NAME VERSION: puts conda-forge's build of it on the PATH.
need_conda_package() {
  local root=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/$1-$2 conda
  if [ ! -d "$root/bin" ]; then
    conda=$(command -v micromamba || command -v conda) || fail "$1 is installed by micromamba or conda, and there is neither"
    "$conda" create --yes --quiet --prefix "$root" --override-channels --channel conda-forge "$1=$2" >&2
  fi
  export PATH="$root/bin:$PATH"
}

# Installs into the project's virtual environment, and puts that on the PATH. Arguments go to pip.
need_python_packages() {
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
  [ -x target/venv/bin/pip ] || python3 -m venv target/venv
  export PATH="$PWD/target/venv/bin:$PATH"
  pip install --quiet --disable-pip-version-check "$@"
}

# Prints a program's path in a form that holds in any folder.
full_path() {
  local path
  path=$(type -P "$1") || fail "$1 is not a program"
  realpath --no-symlinks "$path"
}

target_directory() {
  cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Sets QUORATE to a release build of this checkout, unless it already names a binary.
build_quorate() {
  export QUORATE
  if [ -n "${QUORATE:-}" ]; then
    QUORATE=$(full_path "$QUORATE") || exit
    return
  fi
  QUORATE=$(
    cd "$(dirname "${BASH_SOURCE[0]}")/.." &&
      scripts/setup >&2 &&
      cargo build --release --locked >&2 &&
      target_directory
  )/release/quorate || fail "the build failed"
}

# As build_quorate, with the quicker build that the tests use.
build_for_tests() {
  if [ -z "${QUORATE:-}" ]; then
    scripts/setup
    # A plain build has other features than the tests', and would compile everything once more.
    cargo test --locked --no-run --test network
    QUORATE=$(target_directory)/debug/quorate
  fi
  build_quorate
}

# Sets QUORATE_RELEASED to a build of release 0.1.0, unless it already names a binary. It is built once.
build_released() {
  local commit=$RELEASE root
  export QUORATE_RELEASED
  if [ -n "${QUORATE_RELEASED:-}" ]; then
    QUORATE_RELEASED=$(full_path "$QUORATE_RELEASED") || exit
    return
  fi
  root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
  QUORATE_RELEASED=$root/target/released/quorate-$commit
  ! "$QUORATE_RELEASED" --version &>/dev/null || return 0
  git -C "$root" cat-file -e "$commit^{commit}" ||
    fail "this clone lacks commit $commit: fetch the whole history, or name a released binary in QUORATE_RELEASED"
  echo "Building the release, commit $commit" >&2
  (
    # Outside the checkout, whose cargo settings would otherwise apply as well.
    source=$(mktemp -d) || exit
    trap 'rm -rf "$source"' EXIT
    git -C "$root" archive "$commit" | tar -x -C "$source" &&
      cd "$source" &&
      scripts/setup &&
      cargo build --release --locked --target-dir target &&
      install -D target/release/quorate "$QUORATE_RELEASED"
  ) >&2 || fail "the build of the release failed"
}

# Builds one of the crates in scripts/bench.
build_tool() {
  local crate
  crate=$(dirname "${BASH_SOURCE[0]}")/bench/$1
  cargo build --quiet --release --locked --manifest-path "$crate/Cargo.toml" --target-dir "$crate/target"
}

# Installs and builds what emulated links and slow disks need.
prepare_links() {
  need_packages iproute2 python3 strace
  build_tool link-emulator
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
