cmake_minimum_required(VERSION 3.20)
project(libsdp VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "The Sockets Direct Protocol in user space")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(SDP_WERROR "Treat compiler warnings as errors" OFF)
option(SDP_TESTS "Build the tests" ON)
option(SDP_UNITY "Compile each program's files together, in a third of the time" OFF)
option(SDP_SELF_CONTAINED "Link the tools so that they need only glibc" OFF)
set(SDP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

add_compile_options(-Wall -Wextra -Wshadow -ffunction-sections -fdata-sections
                    $<$<BOOL:${SDP_WERROR}>:-Werror>)
if(SDP_SANITIZE)
    # Instrumented code takes far longer to optimise than its tests take to run.
    add_compile_options(-fsanitize=${SDP_SANITIZE} -fno-sanitize-recover=all -UNDEBUG -O1)
    add_link_options(-fsanitize=${SDP_SANITIZE})
endif()
# The library that the tests build with this can also be refused what it asks for: os/refusal.h.
if(SDP_SANITIZE STREQUAL undefined)
    add_compile_definitions(SDP_REFUSALS)
    # That check needs free descriptors, which some scenarios do not leave.
    add_compile_options(-fno-sanitize=vptr)
endif()
include_directories(${PROJECT_SOURCE_DIR})
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# Objects go under obj/, because the folder sdp/ and the program sdp share a name.
macro(add_folders)
    foreach(folder ${ARGN})
        add_subdirectory(${folder} obj/${folder})
    endforeach()
endmacro()

# The library that users get is compiled file by file, which keeps its stack frames small. So are
# the two lowest layers in any build, since the simulator replaces some of their files.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_folders(os fabric)
if(SDP_SANITIZE)
    set(CMAKE_UNITY_BUILD ${SDP_UNITY})
endif()
add_folders(config transfer sdp preload)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_folders(go)
endif()
set(CMAKE_UNITY_BUILD ${SDP_UNITY})
# It takes any included file for a header, in which a coroutine's frame would be a mistake.
add_compile_options($<$<AND:$<BOOL:${SDP_UNITY}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>)
add_folders(tools bench packaging)
if(SDP_TESTS)
    add_folders(test)
endif()
