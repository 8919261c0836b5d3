#!/bin/sh
# Usage: swiftshader.sh COMMAND...
# Runs it on SwiftShader: another Vulkan driver for the CPU, with subgroups of 4, and no f64, i64 or
# narrow storage. Chromium brings it along.
set -eu
export VK_DRIVER_FILES="${NN_SWIFTSHADER:-/usr/lib/chromium/vk_swiftshader_icd.json}"
[ ! -e "$VK_DRIVER_FILES" ] || exec "$@"
echo "needs chromium-common, or NN_SWIFTSHADER with the path of SwiftShader's ICD file"
[ -n "${CI-}" ] || exit 77
exit 1
