# The Catch2 binary, and the helper programs that pytest runs.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp sim/*.cpp)

set(kernel_sources ../sdp/kernel/other_end.cpp ../sdp/kernel/routes.cpp ../sdp/kernel/tcp.cpp)
add_executable(unit_tests support/catch_main.cpp ${unit_sources} ${kernel_sources}
                          ../sdp/meeting/hmac.cpp ../sdp/runtime/ring_code.cpp)
# Catch2 2.13 compiles its whole implementation into this file, which is slow to optimise.
set_source_files_properties(support/catch_main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0")
# These have names that clash with the other files'.
set_source_files_properties(unit/config_parser.cpp unit/config_rules.cpp ${kernel_sources}
    ../sdp/runtime/ring_code.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(unit_tests PRIVATE Catch2::Catch2 Threads::Threads)
foreach(layer sdp_stream sdp_transfer sdp_fabric sdp_config sdp_os)
    if(TARGET ${layer})
        target_link_libraries(unit_tests PRIVATE ${layer})
    endif()
endforeach()

file(GLOB folder_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder_list ${folder_lists})
    get_filename_component(folder ${folder_list} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

add_executable(slow_readers programs/slow_readers.cpp)
target_link_libraries(slow_readers PRIVATE socket_harness)
target_compile_options(slow_readers PRIVATE -O0)

add_executable(read_key programs/read_key.cpp)
target_link_libraries(read_key PRIVATE sdp_core)
target_link_options(read_key PRIVATE LINKER:--gc-sections)
