# shellcheck shell=bash
# Sourced by every script here. Leaves the shell in the root of the checkout.
set -euo pipefail
readonly caller_dir=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: $*"
  exit 1
}

# Prints the calling script's opening comment, and exits with the given code.
usage() {
  sed -n '/^# shellcheck/q; 2,$s/^# \{0,1\}//p' "hack/${0##*/}"
  exit "$1"
}

need_value() { (($# > 1)) || die "$1 needs a value"; }

# A path from the command line, which is meant from where the caller stood.
given_path() {
  if [[ $1 == /* ]]; then echo "$1"; else echo "$caller_dir/$1"; fi
}

have() {
  local program
  for program; do command -v "$program" >/dev/null || return; done
}

# Puts a set of hack/tools first on PATH.
use_tools() {
  local dir
  dir=$(hack/tools "$1") || return
  export PATH=${dir:+$dir:}$PATH
}

version() { sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml; }

target_dir() { printf '%s\n' "${CARGO_TARGET_DIR:-$PWD/target}"; }

host_target() { rustc -vV | sed -n 's/^host: //p'; }

# This machine's CPU, as Go and image manifests name it.
go_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    *) die "unsupported CPU $(uname -m)" ;;
  esac
}

# Makes a scratch folder, $work, that goes when the script ends.
make_work_dir() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

# build_release ARGS...: an optimised build, static on Linux. Prints the folder with the binaries.
build_release() {
  local target flags=${RUSTFLAGS:-}
  target=$(host_target)
  [[ $target != *-linux-* ]] || flags+=" -C target-feature=+crt-static"
  # Naming the target keeps those flags off build scripts and macros.
  RUSTFLAGS=$flags cargo build --locked --release --target "$target" "$@" >&2 || return
  echo "$(target_dir)/$target/release"
}

# The same for the programs that ship: all but the test harness, the benchmark and the demo.
build_programs() { build_release --workspace --exclude kbind-e2e --exclude kbind-bench --exclude kbind-demo; }

# copy_libraries FOLDER FILES...: what those programs load. A static one loads nothing.
copy_libraries() {
  { ldd "${@:2}" 2>/dev/null || true; } | awk '/\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }' | sort -u |
    xargs --no-run-if-empty cp --dereference --parents --target-directory "$1"
}

# write_image FOLDER ENTRYPOINT NAME FILE: a one-layer, non-root image as `docker save` writes it.
# The same files give the same bytes.
write_image() {
  local root=$1 entrypoint=$2 name=$3 file=$4 parts layer
  local pack=(tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "--mode=u=rwX,go=rX")
  parts=$(mktemp -d)
  "${pack[@]}" -C "$root" -f "$parts/layer.tar" .
  layer=$(sha256sum "$parts/layer.tar")
  printf '{"architecture":"%s","os":"linux","config":{"User":"65532:65532","Entrypoint":["%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(go_arch)" "$entrypoint" "${layer%% *}" >"$parts/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$name" >"$parts/manifest.json"
  "${pack[@]}" -C "$parts" -f "$file" manifest.json config.json layer.tar
  rm -rf "$parts"
}
