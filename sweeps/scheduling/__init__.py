"""What runs next, and what it needs. Nothing here knows of Ray."""
