# shellcheck shell=bash disable=SC2034
# The packages that nngrad needs, and the set-up that tools/quickstart and tools/check share.

build_packages=(build-essential cmake ninja-build pkg-config libhwloc-dev libsleef-dev
    zlib1g-dev libjansson-dev libzip-dev libexpat1-dev libutf8proc-dev libuchardet-dev
    libpcre2-dev libstb-dev libpng-dev libjpeg-dev libwebp-dev libtiff-dev)
# Each turns on one part: OpenCL, Vulkan, ONNX, DLPack, MPI. PoCL and lavapipe stand in for a GPU.
optional_packages=(libxxhash-dev ocl-icd-opencl-dev pocl-opencl-icd
    libvulkan-dev libshaderc-dev glslang-dev spirv-tools mesa-vulkan-drivers ca-certificates
    libprotobuf-c-dev protobuf-c-compiler libonnx-dev libdlpack-dev
    libopenmpi-dev openmpi-bin)

jobs=$(nproc)

say() {
    echo "${0##*/}: $*"
}

fail() {
    say "$*" >&2
    exit 1
}

is_installed() {
    [[ " $(dpkg-query --show --showformat='${db:Status-Status} ' "$1" 2>&1)" == *" installed "* ]]
}

apt_get() {
    local become=()
    ((EUID == 0)) || become=(sudo)
    "${become[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=120 \
        --no-install-recommends "$@" >/dev/null
}

# install_packages REQUIRED... -- OPTIONAL...
install_packages() {
    local required=() optional=() package
    local -n list=required
    for package; do
        if [[ $package == -- ]]; then
            local -n list=optional
        elif ! is_installed "$package"; then
            list+=("$package")
        fi
    done
    ((${#required[@]} + ${#optional[@]})) || return 0
    if [[ ${NN_NO_INSTALL-} ]] || ! command -v apt-get >/dev/null ||
        { ((EUID != 0)) && ! command -v sudo >/dev/null; }; then
        say "installing nothing. By their Debian names, this system's packages should include:"
        echo "  needed:   ${required[*]:-(all there)}"
        echo "  optional: ${optional[*]:-(all there)}"
        return 0
    fi
    say "installing with apt-get: ${required[*]} ${optional[*]}"
    apt_get update || say "apt-get update failed; trying the package lists as they are"
    apt_get install "${required[@]}" "${optional[@]}" 2>/dev/null && return 0
    ((${#required[@]} == 0)) || apt_get install "${required[@]}" ||
        fail "could not install ${required[*]}"
    for package in "${optional[@]}"; do
        apt_get install "$package" 2>/dev/null || say "doing without $package"
    done
}

use_ccache() {
    if command -v ccache >/dev/null; then
        export CMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER:-ccache}
    fi
}

# configure FOLDER CMAKE_ARGUMENT...; a folder that exists keeps its generator.
configure() {
    command -v cmake >/dev/null || fail "cmake is not installed"
    if command -v ninja >/dev/null; then
        export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
    fi
    use_ccache
    cmake -S . -B "$@" | sed -n '/Optional parts/,/^-- Configuring/{/^-- Conf/!p}'
}

# build FOLDER [--target TARGET...]; a log gets only what the compiler says.
build() {
    if [[ -t 1 ]]; then
        cmake --build "$@" --parallel "$jobs"
    else
        cmake --build "$@" --parallel "$jobs" | sed -E '/^\[[ 0-9/%]+\] /d'
    fi
}

project_version() {
    sed -n 's/^project(nngrad VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt
}
