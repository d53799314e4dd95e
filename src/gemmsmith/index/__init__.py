"""Layout algebra."""
