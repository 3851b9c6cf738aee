# What `pudica check --frees` preloads into the program.
add_library(frees SHARED frees.c)
target_compile_options(frees PRIVATE -fno-builtin)
target_link_libraries(frees PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS frees DESTINATION pudica/native)
