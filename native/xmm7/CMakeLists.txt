# The service as the Peapods paper has it. Only the lab runs it.
set(sources ${PROJECT_SOURCE_DIR}/service/adaptive.c ${PROJECT_SOURCE_DIR}/service/backend_core.c
    keepers.c register.S)
add_service(lab-peapods-xmm7 SOURCES ${sources})
target_compile_options(lab-peapods-xmm7 PRIVATE
  "$<$<COMPILE_LANGUAGE:ASM>:SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/spare_xmm7.inc>")
