"""What every model, metric and tag set must do, checked in seconds on made-up input."""
