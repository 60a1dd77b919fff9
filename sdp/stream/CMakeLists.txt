# A target of its own, which the simulator links without the rest of sdp/.
add_library(sdp_stream STATIC calls.cpp inbound.cpp outbound.cpp resuming.cpp stream.cpp)
target_link_libraries(sdp_stream PUBLIC sdp_transfer)
# The two directions' states have the same names.
set_source_files_properties(outbound.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
