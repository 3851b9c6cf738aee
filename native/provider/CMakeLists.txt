# The provider needs OpenSSL's headers, so `pudica keys provider` builds it on demand.
install(DIRECTORY . DESTINATION pudica/native/source/provider FILES_MATCHING PATTERN "*.[ch]")
