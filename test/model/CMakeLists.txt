# card.cpp defines what fabric/verbs/host.cpp does, so the linker leaves that in its archive.
add_executable(link_model card.cpp main.cpp run.cpp)
target_link_libraries(link_model PRIVATE sdp_transfer sdp_fabric)
add_dependencies(bench_programs link_model)
