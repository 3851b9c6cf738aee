"""Limits of the service, apart from it so that the command line loads quickly."""

DEFAULT_SPLITS, MAX_SPLITS = 8, 1024
MAX_THREADS = 64
DEFAULT_READS = 20_000  # of /dev/mem, as in the Mimosa paper
MAX_JOBS = 256  # cases at once
