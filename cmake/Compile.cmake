# The language and warnings of our own targets. Nothing here reaches a project that includes us.
function(modex_compile target)
    set_target_properties(${target} PROPERTIES
        C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    target_compile_options(${target} PRIVATE
        -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wformat=2 -Wcast-qual -Wundef -Wvla
        -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
        $<$<BOOL:${MODEX_WERROR}>:-Werror>)
    if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 11)
        # These take a designated initializer that holds another for an incomplete one.
        target_compile_options(${target} PRIVATE -Wno-missing-field-initializers)
    endif()
endfunction()
