add_executable(sdpperf
    asio_calls.cpp client.cpp compare.cpp control.cpp end_report.cpp export.cpp lane.cpp
    line_channel.cpp main.cpp netperf_flags.cpp netperf_output.cpp payload.cpp plain_calls.cpp
    plot.cpp report.cpp result.cpp save.cpp schedule.cpp server.cpp socket.cpp spec.cpp worker.cpp
    worker_process.cpp)
target_link_libraries(sdpperf PRIVATE sdp_config sdp_tools_common Boost::headers CLI11::CLI11
                      nlohmann_json::nlohmann_json Threads::Threads)
install(TARGETS sdpperf)
