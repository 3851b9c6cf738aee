"""From a stopped thread to its calls, with their functions, files and lines."""
