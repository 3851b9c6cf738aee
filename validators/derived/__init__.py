"""Values that are no part of a key, and give it away all the same."""
