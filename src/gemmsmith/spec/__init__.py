"""Number formats and problems."""
