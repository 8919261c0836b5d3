#!/usr/bin/env bash
# The libraries in the given folder export exactly the names in symbols.txt, to which lines are only
# ever added. Each plugin exports one.
set -euo pipefail

exported() {
    nm --dynamic --defined-only "$@" | awk '$2 ~ /[TDBRW]/ { sub(/@.*/, "", $3); print $3 }' |
        LC_ALL=C sort
}

list=$(dirname "$0")/symbols.txt
diff <(grep -v ^nn_mpi_ "$list") <(exported "$1/libnngrad.so" "$1/libnngrad-io.so")
[[ ! -e $1/libnngrad-mpi.so ]] || diff <(grep ^nn_mpi_ "$list") <(exported "$1/libnngrad-mpi.so")
for plugin in "$1"/nngrad/*.so; do
    diff <(echo nn_plugin_entry) <(exported "$plugin")
done
