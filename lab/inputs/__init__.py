"""What users give to `check` and `scan`: options, scenario files and passphrases."""
