add_library(sdp_os STATIC lock.cpp own_fd.cpp)
