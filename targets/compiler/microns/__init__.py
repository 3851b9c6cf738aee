"""What `pudica cc` does for the marks of micron.h, before and after the pass."""

DEFAULT_STACK_KIB = 256
MICRON_STACK_KIB = range(64, 1024 * 1024 + 1)
