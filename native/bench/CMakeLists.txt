# The service without a back end. `pudica bench` links Mbed TLS to it, where that is installed.
add_library(service-host STATIC $<TARGET_OBJECTS:service> $<TARGET_OBJECTS:core>
            ../service/connection.c ../core/transaction.S)
install(TARGETS service-host DESTINATION pudica/native)
install(FILES backend_mbedtls.c DESTINATION pudica/native/source/bench)

add_service(bench-libcrypto SOURCES backend_libcrypto.c)
target_link_libraries(bench-libcrypto PRIVATE ${CMAKE_DL_LIBS})
