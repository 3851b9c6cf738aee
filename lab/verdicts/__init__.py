"""Every verdict is decided here. `rule.py` says what earns a pass; the rest apply it."""
