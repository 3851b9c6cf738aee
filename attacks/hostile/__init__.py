"""What the attacks on the protected processors share. None of it knows which design it faces."""
