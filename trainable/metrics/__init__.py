"""Scores of generated captions."""
