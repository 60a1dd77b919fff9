# The benchmark's own programs. They are not installed.
add_custom_target(bench_programs)
foreach(name bare_limit busy_host idle_connections one_end)
    add_executable(bench_${name} ${name}.cpp)
    target_link_libraries(bench_${name} PRIVATE Threads::Threads)
    add_dependencies(bench_programs bench_${name})
endforeach()
