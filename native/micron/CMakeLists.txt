include_directories(runtime)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fstack-protector-strong>)

# What `pudica serve --micron` and the programs of `pudica cc` share. A control trusts the system.
set(shared runtime/gate.S runtime/results.c runtime/sandbox.c runtime/secret_memory.c
           runtime/system.c)
add_library(micron-runtime OBJECT ${shared} runtime/channel.c)
add_library(micron-runtime-plain OBJECT ${shared} runtime/plain_channel.c)
target_compile_definitions(micron-runtime-plain PUBLIC PUDICA_LAB_PLAIN)

function(add_micron key front runtime)
  cmake_parse_arguments(PARSE_ARGV 3 arg "HEARTBEAT" "" "SOURCES;DEFINES")
  # The core's own routine, less XBEGIN and XEND, still switches stacks and wipes.
  add_executable(${key} serve/key_process.c serve/vault.c serve/link.c ${arg_SOURCES}
                 ${PROJECT_SOURCE_DIR}/core/transaction.S)
  target_compile_definitions(${key} PRIVATE ${arg_DEFINES}
                             $<$<COMPILE_LANGUAGE:ASM>:PUDICA_LAB_NO_TSX>)
  target_link_libraries(${key} PRIVATE ${runtime} core -pthread)
  target_link_options(${key} PRIVATE -pie LINKER:--gc-sections
                      LINKER:--undefined=pudica_master_key_loader)
  install(TARGETS ${key} DESTINATION pudica/native)

  add_service(${front} SOURCES serve/front.c serve/link.c ${arg_SOURCES} DEFINES ${arg_DEFINES})
  target_link_libraries(${front} PRIVATE ${runtime})
  if(arg_HEARTBEAT)
    target_sources(${front} PRIVATE ${PROJECT_SOURCE_DIR}/service/heartbeat.c serve/heartbeat.c)
    target_link_options(${front} PRIVATE LINKER:--wrap=heartbeat_answer)
  endif()
endfunction()

add_micron(pudica-micron pudica-micron-front micron-runtime)
add_micron(lab-micron lab-micron-front micron-runtime HEARTBEAT DEFINES PUDICA_LAB)
add_micron(lab-micron-plain lab-micron-plain-front micron-runtime-plain HEARTBEAT
           DEFINES PUDICA_LAB)
add_micron(lab-micron-unguarded lab-micron-unguarded-front micron-runtime HEARTBEAT
           SOURCES ${PROJECT_SOURCE_DIR}/unguarded/left_open.c DEFINES PUDICA_LAB)
foreach(program lab-micron-unguarded lab-micron-unguarded-front)
  target_link_options(${program} PRIVATE LINKER:--wrap=pkey_set)
endforeach()

# The runtime of a split program is one object, so that its names cannot clash with the program's.
# It is in an archive, so that a program without marks does not get it.
file(GLOB split_sources CONFIGURE_DEPENDS split/*.c split/*.S)
function(add_split_runtime name runtime)
  add_library(${name}-split OBJECT ${split_sources})
  target_link_libraries(${name}-split PRIVATE ${runtime})
  set(objects $<TARGET_OBJECTS:${name}-split> $<TARGET_OBJECTS:${runtime}>)
  add_custom_command(
    OUTPUT lib${name}.a
    COMMAND ${CMAKE_LINKER} -r -o ${name}.o ${objects} $<TARGET_FILE:core>
    COMMAND ${CMAKE_OBJCOPY} -G micron_call_v1 -G micron_plan_v1 ${name}.o
    COMMAND ${CMAKE_AR} rcs lib${name}.a ${name}.o
    DEPENDS ${name}-split ${runtime} core ${objects}
    COMMAND_EXPAND_LISTS)
  add_custom_target(${name}-archive ALL DEPENDS lib${name}.a)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.a DESTINATION pudica/native)
endfunction()

add_split_runtime(micron micron-runtime)
add_split_runtime(lab-micron-plain micron-runtime-plain)

# The pass needs LLVM, so it is built on demand, with that of peapods. Both headers share a folder.
install(DIRECTORY pass DESTINATION pudica/native/source/micron)
install(FILES split/abi.h DESTINATION pudica/native/source/micron/split)
install(FILES include/micron.h DESTINATION pudica/native/source/peapods/include)

# So is the split program that is a target.
install(DIRECTORY lab DESTINATION pudica/native/source/micron)
