"""A table as text, as a page and as figures."""
