add_executable(pmi1_client pmi1_client.c)
modex_compile(pmi1_client)
target_link_libraries(pmi1_client PRIVATE modex::pmi)

add_executable(pmi2_client pmi2_client.c)
modex_compile(pmi2_client)
target_link_libraries(pmi2_client PRIVATE modex::pmi2)
