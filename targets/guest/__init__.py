"""Throwaway QEMU guests, in which everything that touches a kernel happens."""
