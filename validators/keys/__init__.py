"""The secrets to search for, and how they are read from users' files."""
