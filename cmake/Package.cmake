# "cpack" makes the Debian packages; "cpack --config CPackSourceConfig.cmake" the source archive.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The modex project")
set(CPACK_STRIP_FILES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib)

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libmodex${PROJECT_VERSION_MAJOR})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS libpmix2)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The shared library, and the PMI and PMIx libraries on top of it.")

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME modex)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS libhwloc15)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The command that serves PMI-1, PMI-2 and PMIx to programs.")
set(CPACK_COMPONENT_PROGRAM_DEPENDS library)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libmodex-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "libevent-dev, libsodium-dev, libxxhash-dev, libzstd-dev")
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "Headers, the static library and the build systems' files.")
set(CPACK_COMPONENT_DEVELOPMENT_DEPENDS library)

set(CPACK_DEBIAN_SLURM_PACKAGE_NAME modex-slurm)
set(CPACK_DEBIAN_SLURM_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_SLURM_DESCRIPTION "The SPANK plug-in, for the release of Slurm that it was built with.")
set(CPACK_COMPONENT_SLURM_DEPENDS program)

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME modex-${PROJECT_VERSION})
set(CPACK_VERBATIM_VARIABLES ON)
# The patterns see whole paths, and the checkout may itself lie in a folder called "build".
string(REGEX REPLACE "[][+*?^$().|]" "\\\\\\0" source_pattern ${PROJECT_SOURCE_DIR})
string(REGEX REPLACE "[][+*?^$().|]" "\\\\\\0" binary_pattern ${PROJECT_BINARY_DIR})
set(CPACK_SOURCE_IGNORE_FILES "^${binary_pattern}/" "/__pycache__/"
    "^${source_pattern}/(build[^/]*|\\.git|\\.peers|\\.[a-z]+_cache)(/|$)")

include(CPack)
