install(DIRECTORY . DESTINATION pudica/native/defects PATTERN CMakeLists.txt EXCLUDE)
