"""Parses, tag sets and concept pairs."""
