#!/bin/sh
# Usage: mocked.sh LIBMOCK-VULKAN DEVICE COMMAND...
# Runs the command with lavapipe passing for that device of tests/mock/vulkan.c.
set -eu
export LD_PRELOAD="$1" MOCK_DEVICE="$2" NN_BACKEND=vulkan
export ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0"
shift 2
for file in /usr/share/vulkan/icd.d/lvp_icd*.json; do
    [ -e "$file" ] || { echo "skipped: lavapipe is not there (Debian: mesa-vulkan-drivers)"; exit 77; }
    export VK_ICD_FILENAMES="$file" VK_DRIVER_FILES="$file"
done
exec "$@"
