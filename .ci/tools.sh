# Sourced by the scripts that need programs which Go cannot build.
# shellcheck shell=bash

cache=${BERTH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/berth}

# Most of a cold run is compiling other projects. This spares the compiler its debug information and most of its
# garbage collection. The lint stage runs all of vet.
export GOGC=${GOGC:-400} GOFLAGS
GOFLAGS=$(go env GOFLAGS)
[[ $GOFLAGS == *-gcflags* ]] || GOFLAGS+=" -gcflags=all=-dwarf=false -ldflags=-w -vet=off"

# quickly COMMAND... compiles without optimising, for modules that share no build with the library's own tests.
quickly() { GOFLAGS="$GOFLAGS '-gcflags=all=-dwarf=false -N -l'" "$@"; }

die() {
  echo "$0: $*" >&2
  exit 1
}

# need PROGRAM DEBIAN_PACKAGE installs a missing program where it can.
need() {
  command -v "$1" >/dev/null && return
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq && apt-get install -y -qq "$2" >/dev/null
  fi
  command -v "$1" >/dev/null || die "needs $1; install the package $2"
}

# conda NAME PACKAGE... installs the packages into $cache/NAME, once.
conda() {
  local prefix=$cache/$1
  shift
  [ -e "$prefix/.complete" ] && return
  command -v micromamba >/dev/null || die "needs micromamba, to install $* from conda-forge"
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2 || die "could not install $*"
  touch "$prefix/.complete"
}

released=e7a3476

# released_source prints a folder that has the files of the released commit.
released_source() {
  local folder=$cache/berth-$released checkout
  checkout=$(git rev-parse --show-toplevel)
  if [ ! -e "$folder/.complete" ]; then
    git cat-file -e "$released^{commit}" 2>/dev/null || die "needs commit $released; in a shallow clone, run git fetch --unshallow"
    mkdir -p "$folder"
    git -C "$checkout" archive "$released" | tar -x -C "$folder"
    touch "$folder/.complete"
  fi
  echo "$folder"
}

# readme_block FOLDER LANGUAGE prints the first block in that language of the folder's README.
readme_block() { awk -v fence='```'"$2" '$0 == fence {on = 1; next} on && $0 == "```" {exit} on' "$1/README.md"; }
