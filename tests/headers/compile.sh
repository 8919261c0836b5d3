#!/usr/bin/env bash
# Each public header by itself, and the first example, are pedantic C11 and C++17.
set -euo pipefail
cd "$(dirname "$0")/../.."

mapfile -t headers < <(find core/include -name '*.h' ! -name mpi.h)
flags=(-Icore/include -DOMPI_SKIP_MPICXX)
if read -ra folders < <(mpicc --showme:incdirs 2>/dev/null); then
    flags+=("${folders[@]/#/-isystem}")
    headers+=(core/include/nngrad/mpi.h)
fi
tried=0
for compiler in "gcc -xc -std=c11" "g++ -xc++ -std=c++17" \
    "clang -xc -std=c11" "clang++ -xc++ -std=c++17"; do
    read -ra command <<<"$compiler"
    if ! command -v "${command[0]}" >/dev/null; then
        echo "skipped: $compiler"
        continue
    fi
    "${command[@]}" -fsyntax-only -pedantic-errors -Wall -Wextra -Wshadow -Wundef -Werror \
        "${flags[@]}" "${headers[@]}" docs/examples/first.c
    echo "passed: $compiler, on ${#headers[@]} headers"
    tried=$((tried + 1))
done
((tried > 0)) || exit 77
