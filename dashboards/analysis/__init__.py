"""From trials' scores to arms, differences and intervals."""
