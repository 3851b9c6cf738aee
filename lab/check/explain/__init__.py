"""`pudica check --explain`: reruns the program, to name the code that left each copy."""
