# Only rdma-core's headers are needed: the libraries are loaded at run time.
add_library(sdp_verbs STATIC background_dial.cpp connector.cpp device.cpp hub.cpp library.cpp queue_pair.cpp
                             verbs_channel.cpp)
target_link_libraries(sdp_verbs PUBLIC sdp_os Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(sdp_fabric PUBLIC sdp_verbs)
