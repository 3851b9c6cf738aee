# The programs that the modelled processors run. They are no programs for Linux.
add_library(enclave OBJECT gates.S signals.c signer.c ${request_sources}
            ${PROJECT_SOURCE_DIR}/core/transaction.S)
target_compile_definitions(enclave PRIVATE PUDICA_LAB_NO_TSX)
target_compile_options(enclave PRIVATE ${core_flags}
                       $<$<C_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns>)

function(add_enclave name)
  add_executable(${name} $<TARGET_OBJECTS:enclave> ${ARGN})
  target_compile_options(${name} PRIVATE ${core_flags})
  target_link_libraries(${name} PRIVATE core)
  target_link_options(${name} PRIVATE -shared -nostdlib LINKER:--gc-sections,-z,defs,-z,norelro
                      LINKER:--build-id=none -T${CMAKE_CURRENT_SOURCE_DIR}/layout.ld)
  if(ARGN)
    target_link_options(${name} PRIVATE LINKER:--wrap=pudica_lookup)
  endif()
  install(TARGETS ${name} DESTINATION pudica/native)
endfunction()

add_enclave(lab-enclave)
add_enclave(lab-enclave-spilling leaky.c)
add_enclave(lab-enclave-branching leaky.c)
target_compile_definitions(lab-enclave-branching PRIVATE PUDICA_LAB_BRANCHING)
