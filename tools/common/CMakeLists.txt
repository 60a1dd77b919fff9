add_library(sdp_tools_common STATIC library.cpp table.cpp text.cpp)
target_link_libraries(sdp_tools_common PUBLIC sdp_tools_fmt Threads::Threads)
target_compile_definitions(sdp_tools_common PUBLIC SDP_VERSION="${PROJECT_VERSION}")
if(SDP_SELF_CONTAINED)
    target_link_options(sdp_tools_common PUBLIC -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endif()

# Relative, so that an installed tree works under any prefix, and after being moved.
file(RELATIVE_PATH library_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(library.cpp PROPERTIES
    COMPILE_DEFINITIONS SDP_LIBRARY_DIRECTORY="${library_from_programs}")
