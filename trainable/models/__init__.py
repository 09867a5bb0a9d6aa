"""The captioners, behind one protocol."""
