# Only rdma-core's headers are needed: the libraries are loaded at run time.
add_library(sdp_verbs STATIC
    attempt.cpp block_pool.cpp connector.cpp crew.cpp depot.cpp device.cpp event_line.cpp host.cpp
    hub.cpp kit.cpp library.cpp queue_pair.cpp verbs_channel.cpp verbs_transfers.cpp)
target_link_libraries(sdp_verbs PUBLIC sdp_os Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(sdp_fabric PUBLIC sdp_verbs)
