# All of this also runs in the Go program, where nothing may throw, nor bring thread-local variables
# of its own. So the sanitizers and the tests' refusals stay out.
add_compile_options(-fno-exceptions -fno-sanitize=all -fcf-protection=none
                    -USDP_REFUSALS -U_GLIBCXX_ASSERTIONS)

add_library(sdp_go_launch STATIC
    function_table.cpp image.cpp launch.cpp survey.cpp tracee.cpp tracer.cpp)

add_library(sdp_go MODULE
    guest/calls.cpp guest/children.cpp guest/entry.cpp guest/redirection.cpp guest/signals.cpp
    guest/start.cpp guest/threads.cpp)
# A vector load of two words that the entry has just pushed would wait for both to reach the cache.
target_compile_options(sdp_go PRIVATE -fno-tree-vectorize -fno-tree-slp-vectorize -fno-plt)
set_target_properties(sdp_go PROPERTIES OUTPUT_NAME sdp-go)
target_link_libraries(sdp_go PRIVATE sdp_go_launch Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(sdp_go PRIVATE -fno-sanitize=all
    "LINKER:--entry=sdp_go_start,--gc-sections,--as-needed,-z,defs,-z,now,-z,noexecstack")
install(TARGETS sdp_go LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
