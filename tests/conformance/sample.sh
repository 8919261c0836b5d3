#!/bin/sh
# Usage: sample.sh NNCONFORM ARGUMENT...
# Runs the sample of cases that belongs to this commit; outside a repository, that of the day.
set -eu
draw=$(git -C "$(dirname "$0")" rev-parse --short HEAD 2>/dev/null || date -u +%F)
echo "To repeat this sample: $* --draw $draw"
exec "$@" --draw "$draw"
