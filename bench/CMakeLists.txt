# The benchmark's own programs. They are not installed.
add_executable(bench_bare_limit bare_limit.cpp)
add_executable(bench_idle_connections idle_connections.cpp)
add_custom_target(bench_programs)
add_dependencies(bench_programs bench_bare_limit bench_idle_connections)
