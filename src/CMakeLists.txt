# Everything but the program's own parts, compiled once. Tests and fuzzers link it too.
add_library(modex_core OBJECT)
foreach(folder IN ITEMS base format core launcher bootstrap overlay fallback hub client)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER sources EXCLUDE REGEX "/launcher/(libpmix|pmix|pmix_absent)\.c$")
    target_sources(modex_core PRIVATE ${sources})
endforeach()
modex_compile(modex_core)
set_target_properties(modex_core PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(modex_core PUBLIC . ../include)
target_link_libraries(modex_core PUBLIC PkgConfig::MODEX_NEEDS Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(modex_core PUBLIC MDX_HAVE_PMIX=$<BOOL:${MODEX_HAVE_PMIX}>)
if(MODEX_HAVE_PMIX)
    target_sources(modex_core PRIVATE launcher/libpmix.c launcher/pmix.c)
    target_include_directories(modex_core SYSTEM PUBLIC ${MODEX_PMIX_HEADERS_INCLUDE_DIRS})
else()
    target_sources(modex_core PRIVATE launcher/pmix_absent.c)
endif()

add_library(modex SHARED $<TARGET_OBJECTS:modex_core>)
add_library(modex_static STATIC $<TARGET_OBJECTS:modex_core>)
add_library(modex::modex ALIAS modex)
add_library(modex::static ALIAS modex_static)
foreach(library modex modex_static)
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    # Files, not imported targets, which users of the static library would have to find again.
    target_link_libraries(${library} PRIVATE
        ${MODEX_NEEDS_LINK_LIBRARIES} ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS})
endforeach()
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/client/libmodex.map)
set_target_properties(modex PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
set_target_properties(modex_static PROPERTIES OUTPUT_NAME modex EXPORT_NAME static)
# nodelete: our threads and hooks may outlive a dlclose.
# now: a rank that has just woken would otherwise look symbols up with cold caches.
target_link_options(modex PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
    LINKER:-z,now)

add_subdirectory(shim)
if(MODEX_HAVE_PMIX)
    add_subdirectory(pmix_shim)
endif()
add_subdirectory(cli)

if(MODEX_PORTABLE)
    # The archives come before modex_core's shared libraries, which are then not needed.
    list(TRANSFORM MODEX_NEEDS_LIBRARIES REPLACE ".+" "-l:lib\\0.a" OUTPUT_VARIABLE archives)
    target_link_directories(modex_program PRIVATE ${MODEX_NEEDS_LIBRARY_DIRS})
    target_link_libraries(modex_program PRIVATE ${archives})
    target_link_options(modex_program PRIVATE LINKER:--as-needed)
endif()
