add_library(sdp_transfer STATIC
    block_queue.cpp chooser.cpp copied_custody.cpp endpoint.cpp link.cpp shared_custody.cpp sink.cpp
    source.cpp source_hand_back.cpp)
target_link_libraries(sdp_transfer PUBLIC sdp_os)
