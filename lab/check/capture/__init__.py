"""Follows a program's system calls, and captures every place where it puts data."""
