"""The models that parse and tag, and the processes that run them."""
