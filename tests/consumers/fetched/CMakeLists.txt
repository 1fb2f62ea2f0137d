# A project that builds modex inside its own tree, and has tests of its own.
cmake_minimum_required(VERSION 3.20)
project(consumer C)
include(CTest)

include(FetchContent)
FetchContent_Declare(modex GIT_REPOSITORY ${MODEX_URL} GIT_TAG main)
FetchContent_MakeAvailable(modex)

add_executable(consumer ${modex_SOURCE_DIR}/examples/hello.c)
target_link_libraries(consumer PRIVATE modex::modex)
