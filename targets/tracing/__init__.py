"""Starts any program under ptrace, and reads its memory, registers and output."""
