find_package(Boost 1.74 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(sdpperf
    asio_calls.cpp client.cpp compare.cpp control.cpp end_report.cpp export.cpp lane.cpp
    line_channel.cpp main.cpp payload.cpp plain_calls.cpp plot.cpp report.cpp result.cpp save.cpp
    schedule.cpp server.cpp socket.cpp spec.cpp worker.cpp worker_process.cpp)
target_link_libraries(sdpperf PRIVATE sdp_config sdp_tools_common Boost::boost CLI11::CLI11 fmt::fmt
                      nlohmann_json::nlohmann_json Threads::Threads)
install(TARGETS sdpperf)
