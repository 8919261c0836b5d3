#!/bin/sh
# An hwloc that is too old to compile against is named when the build is configured.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
printf 'Name: hwloc\nDescription: old\nVersion: 2.4.1\n' >"$work/hwloc.pc"
PKG_CONFIG_PATH=$work cmake -S "$(dirname "$0")/../.." -B "$work/build" -DNN_BUILD_TESTS=OFF >"$work/log" 2>&1
sed -n '/are left out/,$p' "$work/log" | grep 'libhwloc-dev 2.5 or later'
