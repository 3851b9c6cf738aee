"""Runs a target's compiled code wholly in the model, with stubs for what it imports."""
