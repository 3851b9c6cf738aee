"""One file for each subcommand. They parse and print; the work is elsewhere."""
