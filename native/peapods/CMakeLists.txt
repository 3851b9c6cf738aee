add_executable(lab-unwiped unwiped.c ../core/transaction.S)
target_compile_definitions(lab-unwiped PRIVATE PUDICA_LAB_NO_WIPE)
install(TARGETS lab-unwiped DESTINATION pudica/native)

# The pass needs LLVM, so it and its runtime are built on demand. So is the example that is a target.
install(DIRECTORY include pass runtime DESTINATION pudica/native/source/peapods)
install(FILES abi.h library.def DESTINATION pudica/native/source/peapods)
install(DIRECTORY ../../examples/peapods/ DESTINATION pudica/native/source/peapods/examples
        FILES_MATCHING PATTERN *.c PATTERN *.h)
