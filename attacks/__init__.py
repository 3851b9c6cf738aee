"""Attacks act on a target under load and yield what they got. They do not judge."""
