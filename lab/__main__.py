"""Runs the command line, as `python -m pudica.lab`."""

from pudica.lab.cli import main

main()
