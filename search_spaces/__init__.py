"""Sweep files: their schema, their expansion into trials, and the presets."""
