add_subdirectory(common)
foreach(tool sdp sdpperf)
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${tool}/CMakeLists.txt)
        add_subdirectory(${tool})
    endif()
endforeach()

# What users run, without the tests.
get_property(preload_targets DIRECTORY ../preload PROPERTY BUILDSYSTEM_TARGETS)
add_custom_target(product)
add_dependencies(product ${preload_targets} sdp_tool sdpperf)
