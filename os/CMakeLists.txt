add_library(sdp_os STATIC bell.cpp cpu_quota.cpp lock.cpp own_fd.cpp)
