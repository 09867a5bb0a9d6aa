"""From a sweep to its list of trials."""
