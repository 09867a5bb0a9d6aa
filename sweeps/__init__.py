"""Running sweeps."""
