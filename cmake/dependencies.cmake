# Finds what the build needs, and names all that is missing in one message.

# Gives TARGET, from the package's CMake files or else from its header alone. PACKAGES are Debian's
# and Fedora's. A header that is too old lacks the text CONTAINS.
function(need package)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "VERSION;HEADER;CONTAINS;TARGET" "PACKAGES;FOLDERS")
    find_package(${package} QUIET CONFIG)
    if(${package}_FOUND AND TARGET ${arg_TARGET})
        if(NOT ${package}_VERSION VERSION_LESS arg_VERSION)
            return()
        endif()
        set(found ", not ${${package}_VERSION}")
    elseif(NOT CMAKE_DISABLE_FIND_PACKAGE_${package})
        find_path(${package}_INCLUDE_DIR ${arg_HEADER} PATH_SUFFIXES ${arg_FOLDERS})
        set(header ${${package}_INCLUDE_DIR}/${arg_HEADER})
        if(EXISTS ${header})
            file(STRINGS ${header} proof REGEX "${arg_CONTAINS}" LIMIT_COUNT 1)
            if(NOT proof STREQUAL "")
                add_library(${arg_TARGET} INTERFACE IMPORTED)
                target_include_directories(${arg_TARGET} INTERFACE ${${package}_INCLUDE_DIR})
                return()
            endif()
            set(found ", newer than the one in ${${package}_INCLUDE_DIR}")
            unset(${package}_INCLUDE_DIR CACHE)
        endif()
    endif()
    if(arg_VERSION)
        string(APPEND package " ${arg_VERSION} or later")
    endif()
    list(JOIN arg_PACKAGES "; Fedora: " packages)
    set(missing "${missing}\n  ${package}${found} (Debian: ${packages})" PARENT_SCOPE)
endfunction()

set(missing "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    set(missing "\n  GCC 12 or later, not ${CMAKE_CXX_COMPILER_VERSION} (Debian: g++-12; RHEL: \
gcc-toolset-13-gcc-c++). Name it with CXX, in a new build folder")
endif()
need(fmt VERSION 8 TARGET fmt::fmt-header-only HEADER fmt/format.h CONTAINS "format_string<"
     PACKAGES libfmt-dev fmt-devel)
need(CLI11 VERSION 2.1 TARGET CLI11::CLI11 HEADER CLI/Version.hpp
     CONTAINS "CLI11_VERSION \"(2\\.[1-9]|[3-9])" PACKAGES libcli11-dev cli11-devel)
need(nlohmann_json VERSION 3.9 TARGET nlohmann_json::nlohmann_json HEADER nlohmann/json_fwd.hpp
     CONTAINS ordered_json PACKAGES nlohmann-json3-dev json-devel)
need(Boost VERSION 1.74 TARGET Boost::headers HEADER boost/version.hpp FOLDERS boost1.78
     CONTAINS "BOOST_VERSION 1(07[4-9]|0[89]|[1-9])" PACKAGES libboost-dev boost-devel)
# Only headers: rdma-core's libraries are loaded at run time.
need(libibverbs VERSION 35 TARGET ibverbs_headers HEADER infiniband/verbs.h
     CONTAINS ibv_is_fork_initialized PACKAGES libibverbs-dev rdma-core-devel)
need(librdmacm VERSION 35 TARGET rdmacm_headers HEADER rdma/rdma_cma.h CONTAINS rdma_set_local_ece
     PACKAGES librdmacm-dev rdma-core-devel)
if(SDP_TESTS)
    need(Catch2 VERSION 2.13 TARGET Catch2::Catch2 HEADER catch2/catch.hpp CONTAINS "Catch v2\\.13"
         PACKAGES catch2 "catch-devel. Or configure with -DSDP_TESTS=OFF")
endif()
if(missing)
    message(FATAL_ERROR "libsdp needs:${missing}\n\
./dev build installs what is missing. CMAKE_PREFIX_PATH names other places to look.")
endif()

find_package(Threads REQUIRED)
link_libraries(ibverbs_headers rdmacm_headers)
if(NOT TARGET fmt::fmt)
    target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY=1)
endif()
# The tools compile faster with fmt's shared library.
add_library(sdp_tools_fmt INTERFACE)
if(TARGET fmt::fmt AND NOT SDP_SELF_CONTAINED)
    target_link_libraries(sdp_tools_fmt INTERFACE fmt::fmt)
else()
    target_link_libraries(sdp_tools_fmt INTERFACE fmt::fmt-header-only)
endif()

# The library takes libstdc++ in, since the host program may bring another release.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ SDP_HAS_STATIC_LIBSTDCXX)
if(NOT SDP_HAS_STATIC_LIBSTDCXX)
    unset(SDP_HAS_STATIC_LIBSTDCXX CACHE)
    message(FATAL_ERROR "libsdp needs libstdc++.a (Debian: g++; Fedora: libstdc++-static)")
endif()
