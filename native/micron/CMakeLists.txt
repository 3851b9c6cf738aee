set(shared link.c system.c secret_memory.c)
set(sealed channel.c secret_heap.c)

function(add_micron key front)
  cmake_parse_arguments(PARSE_ARGV 2 arg "HEARTBEAT" "" "SOURCES;DEFINES")
  # The core's own routine, less XBEGIN and XEND, still switches stacks and wipes.
  add_executable(${key} key_process.c vault.c sandbox.c ${shared} ${arg_SOURCES}
                 ${PROJECT_SOURCE_DIR}/core/transaction.S)
  target_compile_definitions(${key} PRIVATE ${arg_DEFINES}
                             $<$<COMPILE_LANGUAGE:ASM>:PUDICA_LAB_NO_TSX>)
  target_link_libraries(${key} PRIVATE core ${LIBCRYPTO} -pthread)
  target_link_options(${key} PRIVATE -pie LINKER:--gc-sections
                      LINKER:--undefined=pudica_master_key_loader)
  install(TARGETS ${key} DESTINATION pudica/native)

  add_service(${front} SOURCES front.c ${shared} ${arg_SOURCES} DEFINES ${arg_DEFINES})
  if(arg_HEARTBEAT)
    target_sources(${front} PRIVATE ${PROJECT_SOURCE_DIR}/service/heartbeat.c lab/heartbeat.c)
    target_link_options(${front} PRIVATE LINKER:--wrap=heartbeat_answer)
  endif()
  foreach(program ${key} ${front})
    target_compile_options(${program} PRIVATE $<$<COMPILE_LANGUAGE:C>:-fstack-protector-strong>)
  endforeach()
endfunction()

add_micron(pudica-micron pudica-micron-front SOURCES ${sealed})
add_micron(lab-micron lab-micron-front HEARTBEAT SOURCES ${sealed} DEFINES PUDICA_LAB)
add_micron(lab-micron-plain lab-micron-plain-front HEARTBEAT SOURCES lab/plain_channel.c
           DEFINES PUDICA_LAB PUDICA_LAB_PLAIN)
add_micron(lab-micron-unguarded lab-micron-unguarded-front HEARTBEAT
           SOURCES ${sealed} ${PROJECT_SOURCE_DIR}/unguarded/left_open.c DEFINES PUDICA_LAB)
foreach(program lab-micron-unguarded lab-micron-unguarded-front)
  target_link_options(${program} PRIVATE LINKER:--wrap=pkey_set)
endforeach()
