# shellcheck shell=bash
# The ways to build, for ./dev and scripts/verify. They run in the checkout, with SDP_BUILD set.

# configure FOLDER [CMAKE OPTION...]
configure() {
    local folder=$1 first_time=()
    shift
    if [[ ! -e $folder/CMakeCache.txt ]]; then
        if command -v ninja >/dev/null; then first_time+=(-G Ninja); fi
        if command -v ccache >/dev/null; then first_time+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
    fi
    cmake -S . -B "$folder" --log-level=WARNING "${first_time[@]}" \
        -DSDP_WERROR="${SDP_WERROR:-OFF}" -DSDP_UNITY=ON "$@" >/dev/null
}

# compile FOLDER TARGET...
# Progress goes to standard error, so that a benchmark's output can be piped.
compile() {
    cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:2}" >&2
}

# build [PACKAGE LIST...]
build() {
    scripts/install-packages build "$@"
    configure "$SDP_BUILD"
    compile "$SDP_BUILD" product
}

# use_conda NAME PACKAGE...
# Makes that conda-forge environment in the user's cache, once, and sets `conda` to its folder.
use_conda() {
    conda=${XDG_CACHE_HOME:-$HOME/.cache}/libsdp/conda-$1
    if [[ -e $conda/include/rdma/rdma_cma.h ]]; then return; fi
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba, to fetch a compiler and glibc 2.28 from conda-forge." >&2
        return 1
    fi
    micromamba create --quiet --yes --prefix "$conda" --channel conda-forge \
        sysroot_linux-"$(conda_machine)"=2.28 rdma-core "${@:2}" >&2
}

conda_machine() { uname -m | sed s/x86_64/64/; }

# configure_toolchain NAME
# Configures $SDP_BUILD/NAME. All but clang are conda-forge's, with glibc 2.28.
configure_toolchain() {
    local gcc compiler libraries=(fmt catch2 libboost-devel cli11 nlohmann_json)
    local options=(-DCMAKE_INSTALL_LIBDIR=lib -DSDP_SELF_CONTAINED=ON)
    gcc=gxx_linux-$(conda_machine)
    compiler=$(uname -m)-conda-linux-gnu-g++
    case $1 in
    clang)
        CXX=clang++ configure "$SDP_BUILD/$1"
        return
        ;;
    newest) use_conda "$1" "$gcc" "${libraries[@]}" ;;
    plain)
        # As a user's own cmake command has it. Compiling files together hides a missing include.
        use_conda newest "$gcc" "${libraries[@]}"
        options=(-DSDP_UNITY=OFF)
        ;;
    oldest) use_conda "$1" "$gcc=12" fmt=8 catch2=2.13 boost-cpp=1.74 'cli11<2.5' nlohmann_json=3.9 ;;
    gcc-[0-9]*) use_conda "$1" "$gcc=${1#gcc-}" "${libraries[@]}" ;;
    clang-[0-9]*)
        use_conda "$1" "$gcc" "clangxx=${1#clang-}" "${libraries[@]}"
        compiler=clang++
        ;;
    *)
        echo "There is no toolchain $1. Name newest, plain, oldest, clang, gcc-N or clang-N." >&2
        return 2
        ;;
    esac
    CXX=$conda/bin/$compiler configure "$SDP_BUILD/$1" -DCMAKE_PREFIX_PATH="$conda" "${options[@]}"
}

# pack FOLDER GENERATOR
pack() {
    cpack --config "$1/CPackConfig.cmake" -G "$2" -B "$SDP_BUILD" | sed -n 's/^CPack: - package: //p'
}

# package [deb | rpm | archive]...
# The .deb is for this system. The other two are for any with glibc 2.28 or later.
package() {
    local kind kinds=("$@")
    if (($# == 0)); then
        if command -v dpkg-deb >/dev/null; then kinds=(deb); fi
        kinds+=(rpm)
        if command -v micromamba >/dev/null; then
            kinds+=(archive)
        else
            echo "There is no micromamba, so no archive is made." >&2
        fi
    fi
    scripts/install-packages build package
    for kind in "${kinds[@]}"; do
        if [[ $kind == deb ]]; then
            build package
            pack "$SDP_BUILD" DEB
        elif [[ $kind == rpm ]] && ! command -v micromamba >/dev/null; then
            echo "There is no micromamba, so the .rpm needs this system's own libraries." >&2
            build package
            pack "$SDP_BUILD" RPM
        elif [[ $kind == rpm || $kind == archive ]]; then
            configure_toolchain newest
            compile "$SDP_BUILD/newest" product
            pack "$SDP_BUILD/newest" "$([[ $kind == rpm ]] && echo RPM || echo TGZ)"
        else
            echo "There is no kind of package $kind. Name deb, rpm or archive." >&2
            return 2
        fi
    done
}
