add_library(sdp_os STATIC bell.cpp lock.cpp own_fd.cpp)
