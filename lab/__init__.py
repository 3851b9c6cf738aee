"""The command line, the runner that pairs targets with attacks, and the verdict rules."""
