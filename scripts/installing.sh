# shellcheck shell=bash
# What the install scripts share.

root=$(cd "$(dirname "$0")/.." && pwd)
services=$root/.services

need() {
  command -v "$1" >/dev/null || { echo "error: $1 is not on PATH. $2" >&2; exit 1; }
}

# Each folder ends with a note of what it was made from, so a cut-off or outdated one is made again.
from_conda_forge() {
  local folder=$services/$1
  shift
  [[ $(cat "$folder/made-from" 2>/dev/null) != "$*" ]] || return 0
  need micromamba "Install it: it fetches $* from conda-forge."
  echo "Installing $*"
  rm -rf "$folder"
  micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@"
  echo "$*" >"$folder/made-from"
}
