"""Takes a program through its life: its start, its load, its steps and its end."""
