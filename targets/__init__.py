"""Things that hold secrets and serve requests, and the places where they run."""
