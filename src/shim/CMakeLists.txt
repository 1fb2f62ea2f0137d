# The shims use the shared libmodex, since a process has one launcher connection. That library
# hides its helpers, so the few that the shims need are compiled again here.
add_library(modex_shim OBJECT kvs.c shim.c spawn.c
    ../base/buffer.c ../base/clock.c ../base/descriptor.c ../base/error.c ../base/identity.c
    ../base/index.c ../base/inet.c ../base/interfaces.c
    ../base/log.c ../base/notice.c ../base/settings.c ../base/site_defaults.c ../base/socket.c
    ../base/text.c ../base/thread.c ../base/wait.c ../client/channel.c ../client/slot.c
    ../format/frame.c ../format/mapping.c ../format/pmi_attribute.c ../format/pmi_kvs.c
    ../format/record.c ../base/dict.c ../format/spawn.c)
modex_compile(modex_shim)
set_target_properties(modex_shim PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(modex_shim PUBLIC ..)
target_link_libraries(modex_shim PUBLIC modex PkgConfig::MODEX_NEEDS)

foreach(name IN ITEMS pmi pmi2)
    add_library(modex_${name} SHARED ${name}.c)
    add_library(modex::${name} ALIAS modex_${name})
    modex_compile(modex_${name})
    set_target_properties(modex_${name} PROPERTIES
        OUTPUT_NAME ${name} EXPORT_NAME ${name} SOVERSION 0
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/modex
        INSTALL_RPATH "$ORIGIN/.."
        LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/shim.map)
    target_include_directories(modex_${name} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/modex>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/modex>)
    target_link_libraries(modex_${name} PRIVATE modex_shim)
    target_link_options(modex_${name} PRIVATE
        LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/shim.map)
endforeach()
