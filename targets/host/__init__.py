"""The machine that the lab runs on: its features, its build cache, and loads on its CPUs."""
