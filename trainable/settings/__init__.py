"""A trial's settings: their definitions, their defaults, and the keys and costs that follow from them."""
