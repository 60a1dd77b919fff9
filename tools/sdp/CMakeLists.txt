file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(sdp_tool ${sources})
set_target_properties(sdp_tool PROPERTIES OUTPUT_NAME sdp)
# Reading the command line takes no time to run, and half a minute to optimise.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(sdp_tool PRIVATE sdp_config sdp_verbs sdp_tools_common CLI11::CLI11
                      nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
if(TARGET sdp_go)
    target_compile_definitions(sdp_tool PRIVATE SDP_GO)
    target_link_libraries(sdp_tool PRIVATE sdp_go_launch)
    add_dependencies(sdp_tool sdp_go)
endif()
install(TARGETS sdp_tool)
