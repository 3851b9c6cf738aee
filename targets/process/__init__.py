"""Processes that the lab starts and watches through ptrace."""
