"""Reading captions, splits, photographs and region features."""
