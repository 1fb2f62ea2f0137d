# A project that uses an installed modex.
cmake_minimum_required(VERSION 3.20)
project(consumer C)

find_package(modex 1.0 REQUIRED)

add_executable(shared ${MODEX_SOURCE}/examples/hello.c)
target_link_libraries(shared PRIVATE modex::modex)

add_executable(static ${MODEX_SOURCE}/examples/hello.c)
target_link_libraries(static PRIVATE modex::static)

add_executable(shim ${MODEX_SOURCE}/tests/shim/pmi2_client.c)
target_link_libraries(shim PRIVATE modex::pmi2)
