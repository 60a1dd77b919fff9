# Installs the library and its papers, and describes the .deb, the .rpm and the archive.
install(TARGETS sdp_preload)
if(SDP_SELF_CONTAINED)
    # Some compilers write their own folder into each program's search path, and CMake's options
    # leave that in. All that has been installed so far is programs and libraries.
    install(CODE [[
        foreach(file ${CMAKE_INSTALL_MANIFEST_FILES})
            file(RPATH_REMOVE FILE "$ENV{DESTDIR}${file}")
        endforeach()]])
endif()
foreach(page sdp.1 sdpperf.1 libsdp.conf.5 libsdp.7)
    string(REGEX MATCH "[0-9]$" section ${page})
    configure_file(man/${page} ${page} @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}
            DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
foreach(program sdp sdpperf)
    install(FILES completion.bash RENAME ${program}
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
install(FILES libsdp.conf DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES ../README.md ../CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY ../docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "libsdp developers <libsdp@localhost>" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "\
A preloaded library that moves the busy TCP connections of unmodified programs
to shared memory on one host, or to RDMA between two.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Loaded or run only when needed, so dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "librdmacm1, ibverbs-providers, gnuplot-nox")

set(CPACK_PACKAGE_FILE_NAME libsdp-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_PACKAGE_GROUP "System Environment/Libraries")
set(CPACK_RPM_PACKAGE_SUGGESTS "librdmacm, libibverbs, gnuplot")
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
# Other packages own these, with modes that ours would clash with.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/share/bash-completion /usr/share/bash-completion/completions
    /usr/share/man /usr/share/man/man1 /usr/share/man/man5 /usr/share/man/man7)
include(CPack)
