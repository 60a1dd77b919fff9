add_library(sdp_preload SHARED
    allocator.cpp contexts.cpp descriptors.cpp elf_symbols.cpp entries.cpp epoll.cpp file_copy.cpp
    handlers.cpp io.cpp libc.cpp liburing.cpp limits.cpp loading.cpp passing.cpp planting.cpp
    older_glibc.cpp poll.cpp privileges.cpp processes.cpp ring_requests.cpp rings.cpp routing.cpp
    select.cpp signals.cpp sockets.cpp splice.cpp standard_streams.cpp startup.cpp syscall.cpp
    table.cpp tracking.cpp unseen_io.cpp)
# These run while a sanitizer starts, so their loops must not become calls of strlen or memset.
set_source_files_properties(elf_symbols.cpp loading.cpp planting.cpp routing.cpp
    PROPERTIES COMPILE_OPTIONS -fno-builtin)
set_target_properties(sdp_preload PROPERTIES OUTPUT_NAME sdp)
target_link_libraries(sdp_preload PRIVATE sdp_core Threads::Threads ${CMAKE_DL_LIBS})
# These files define the very functions that fortification would wrap, and must keep the null
# checks that libc's headers declare needless.
target_compile_options(sdp_preload PRIVATE
    -U_FORTIFY_SOURCE -fno-delete-null-pointer-checks -fno-semantic-interposition
    $<$<CXX_COMPILER_ID:GNU>:-Wno-nonnull-compare>)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS symbols.h)
file(READ symbols.h table)
string(REGEX MATCHALL " X\\([A-Za-z0-9_]+\\)" symbols "${table}")
list(TRANSFORM symbols REPLACE " X\\((.*)\\)" "\\1")
set(export_map ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${export_map} CONTENT "{ global: ${symbols}; local: *; };\n")
set_property(TARGET sdp_preload PROPERTY LINK_DEPENDS ${export_map})

# libgcc stays shared: pthread_cancel unwinds with that copy, and a second one would abort.
target_link_options(sdp_preload PRIVATE -static-libstdc++
    "LINKER:--version-script=${export_map},--gc-sections,--as-needed,-Bsymbolic,-z,defs,-z,now,-z,nodelete")
