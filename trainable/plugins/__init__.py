"""A user's own code: its files, what of it counts in a key, and how it is imported."""
