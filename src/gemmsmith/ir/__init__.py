"""The machine IR that generated and parsed code share."""
