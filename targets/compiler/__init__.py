"""`pudica cc`: clang, with the pass and the runtime of native/peapods and a check of each link."""
