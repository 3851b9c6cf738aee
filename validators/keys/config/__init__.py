"""Finds the fields of a configuration file, and says which of them are secrets.

A file goes through `parsers` to a tree, and through `walk` to fields; `lines` reads text that has
no parser. `inner` then finds the fields inside values. `names` judges each by its name.
"""
