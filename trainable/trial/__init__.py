"""One trial as a whole: running it, scoring it, and captioning with it."""
