"""Region features: imported from files, or extracted from photographs."""
