add_library(sdp_transfer STATIC chooser.cpp endpoint.cpp link.cpp sink.cpp source.cpp)
target_link_libraries(sdp_transfer PUBLIC sdp_os)
