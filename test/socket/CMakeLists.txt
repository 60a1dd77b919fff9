# Plain programs against libc: they meet the library only through LD_PRELOAD.
add_library(socket_harness STATIC proofs.cpp streams.cpp system.cpp transcript.cpp)
target_link_libraries(socket_harness PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE scenario_sources CONFIGURE_DEPENDS scenarios/*.cpp)
add_executable(socket_scenarios main.cpp ${scenario_sources})
target_link_libraries(socket_scenarios PRIVATE socket_harness rt util)
# Their time goes in system calls, so optimising them would only slow the build.
target_compile_options(socket_scenarios PRIVATE -O0 $<$<BOOL:${SDP_UNITY}>:-Wno-shadow>)
# Binding a symbol at its first call would overflow the small stacks by itself.
target_link_options(socket_scenarios PRIVATE LINKER:-z,now)
