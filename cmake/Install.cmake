# No installed file names the prefix, so the tree can be moved. The components are Package.cmake's.
include(CMakePackageConfigHelpers)

set(private_libdir ${CMAKE_INSTALL_LIBDIR}/modex)

# A relative link at `link`, which is below the prefix, to the absolute path `target`.
function(modex_install_link target link component)
    cmake_path(GET link PARENT_PATH folder)
    cmake_path(GET link FILENAME name)
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full)
    file(RELATIVE_PATH relative ${full} ${target})
    # It must dangle until it is installed, since older CMakes refuse a link that leads to a folder.
    set(staged ${PROJECT_BINARY_DIR}/links${full})
    file(MAKE_DIRECTORY ${staged})
    file(CREATE_LINK ${relative} ${staged}/${name} SYMBOLIC)
    install(FILES ${staged}/${name} DESTINATION ${folder} COMPONENT ${component})
endfunction()

install(TARGETS modex modex_static EXPORT modex
    LIBRARY COMPONENT library NAMELINK_COMPONENT development
    ARCHIVE COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS modex_pmi modex_pmi2 EXPORT modex
    LIBRARY DESTINATION ${private_libdir} COMPONENT library NAMELINK_COMPONENT development)
if(TARGET modex_pmix)
    install(TARGETS modex_pmix modex_pmix_client
        LIBRARY DESTINATION ${private_libdir} COMPONENT library)
endif()
install(TARGETS modex_own_pmi modex_own_pmi2 LIBRARY COMPONENT library NAMELINK_SKIP)
install(DIRECTORY ${pmi_prefix}/lib DESTINATION ${private_libdir} COMPONENT library
    FILES_MATCHING PATTERN libmodex*)
install(FILES LICENSE NOTICE TYPE DOC COMPONENT library)

install(TARGETS modex_program RUNTIME COMPONENT program)
install(PROGRAMS $<TARGET_FILE_DIR:modex_program>/modex-run TYPE BIN COMPONENT program)
foreach(name IN ITEMS mpiexec mpirun)
    modex_install_link(${CMAKE_INSTALL_FULL_BINDIR}/modex ${private_libdir}/bin/${name} program)
endforeach()
install(FILES man/modex.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT program)
install(FILES completions/modex.bash RENAME modex COMPONENT program
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

foreach(folder IN ITEMS BINDIR LIBDIR INCLUDEDIR)
    file(RELATIVE_PATH relative_${folder} ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_${folder}})
endforeach()
file(RELATIVE_PATH module_to_prefix
    ${CMAKE_INSTALL_FULL_DATADIR}/modulefiles/modex ${CMAKE_INSTALL_PREFIX})
configure_file(packaging/modulefile.in modulefile @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/modulefile RENAME ${PROJECT_VERSION} COMPONENT program
    DESTINATION ${CMAKE_INSTALL_DATADIR}/modulefiles/modex)

if(TARGET spank_modex)
    install(TARGETS spank_modex LIBRARY DESTINATION ${private_libdir} COMPONENT slurm)
endif()

install(DIRECTORY include/ TYPE INCLUDE COMPONENT development)
install(DIRECTORY ${pmi_prefix}/lib DESTINATION ${private_libdir} COMPONENT development
    FILES_MATCHING PATTERN libpmi*)
modex_install_link(${CMAKE_INSTALL_FULL_INCLUDEDIR}/modex ${private_libdir}/include development)
install(FILES man/modex.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3 COMPONENT development)

# The targets need nothing else found, so their file is the whole CMake package.
install(EXPORT modex NAMESPACE modex:: FILE modex-config.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/modex COMPONENT development)
write_basic_package_version_file(modex-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/modex-config-version.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/modex COMPONENT development)

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
list(JOIN MODEX_NEEDS_LDFLAGS " " pc_private)
string(APPEND pc_private " -pthread -ldl")
configure_file(cmake/modex.pc.in pkgconfig/modex.pc @ONLY)
foreach(shim IN ITEMS pmi pmi2)
    configure_file(cmake/shim.pc.in pkgconfig/modex-${shim}.pc @ONLY)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/pkgconfig TYPE LIB COMPONENT development)
