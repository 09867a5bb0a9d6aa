"""The models, metrics and tag sets that a sweep can name, and the cells and keys that follow from them."""
