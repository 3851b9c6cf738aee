cmake_minimum_required(VERSION 3.18)
project(pudica C ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "Pudica runs on x86-64 Linux only")
endif()

# Off for users, so that a newer compiler's new warning does not stop an install.
option(PUDICA_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")
set(CMAKE_ASM_FLAGS_RELEASE "-g")
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra $<$<BOOL:${PUDICA_WERROR}>:-Werror> -fvisibility=hidden
                    -ffile-prefix-map=${CMAKE_SOURCE_DIR}=native)
# Lazy binding would spill the vector registers to the stack.
add_link_options(LINKER:-z,now LINKER:-z,relro)
include_directories(core)

find_library(LIBCRYPTO NAMES libcrypto.so.3 libcrypto.so.4 crypto REQUIRED)

# The core calls nothing outside itself, and stays within the instructions that the model knows.
file(GLOB core_sources CONFIGURE_DEPENDS core/*.c core/montgomery_adx.S core/pair_ifma.S)
add_library(core STATIC ${core_sources})
file(STRINGS core/flags.txt core_flags)
target_compile_options(core PRIVATE ${core_flags}
                       $<$<C_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns>)

file(GLOB request_sources CONFIGURE_DEPENDS requests/*.c)
add_library(service OBJECT ${request_sources} service/listener.c service/machine.c
            service/main.c service/options.c service/server.c service/workers.c)
target_compile_options(service PRIVATE -fstack-protector-strong)

function(add_service name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEFINES")
  add_executable(${name} ${PROJECT_SOURCE_DIR}/service/connection.c
                 ${PROJECT_SOURCE_DIR}/core/transaction.S ${arg_SOURCES})
  target_compile_definitions(${name} PRIVATE ${arg_DEFINES})
  target_link_libraries(${name} PRIVATE service core ${LIBCRYPTO} -pthread)
  target_link_options(${name} PRIVATE -pie LINKER:--gc-sections)
  install(TARGETS ${name} DESTINATION pudica/native)
endfunction()

set(protected service/adaptive.c service/backend_core.c service/vault.c)
set(lab service/heartbeat.c)
add_service(pudica-service SOURCES ${protected})
add_service(lab-peapods SOURCES ${protected} ${lab} DEFINES PUDICA_LAB)
add_service(lab-peapods-notsx SOURCES ${protected} ${lab} DEFINES PUDICA_LAB PUDICA_LAB_NO_TSX)
add_service(lab-peapods-nowipe SOURCES ${protected} ${lab} DEFINES PUDICA_LAB PUDICA_LAB_NO_WIPE)
add_service(lab-peapods-unguarded SOURCES ${protected} ${lab} unguarded/left_open.c
            DEFINES PUDICA_LAB)
target_link_options(lab-peapods-unguarded PRIVATE LINKER:--wrap=pkey_set)
add_service(lab-peapods-trusting SOURCES ${protected} core/step.c DEFINES PUDICA_LAB_TRUSTING)
set_source_files_properties(core/step.c PROPERTIES COMPILE_OPTIONS "${core_flags}")
add_service(lab-openssl SOURCES service/backend_openssl.c ${lab} DEFINES PUDICA_LAB)

add_executable(pudica-launch launch/launch.c)
file(GLOB scan_sources CONFIGURE_DEPENDS scan/*.c)
add_library(scan SHARED ${scan_sources})
file(GLOB model_sources CONFIGURE_DEPENDS model/*.c)
add_library(model SHARED ${model_sources})
add_executable(pudica-load loads/loads.c)
add_executable(pudica-unlock unlock/unlock.c unlock/passphrase.c)
target_link_libraries(pudica-unlock PRIVATE ${LIBCRYPTO})
add_executable(guest-agent guest/agent.c guest/devmem.c guest/ports.c guest/programs.c)
install(TARGETS pudica-launch pudica-load pudica-unlock guest-agent scan model
        DESTINATION pudica/native)

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# The kernel module and the seeded defects are built on demand.
install(DIRECTORY core requests service kernel guest DESTINATION pudica/native/source)
install(FILES Kbuild DESTINATION pudica/native/source)
