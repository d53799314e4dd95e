"""The checks. Each finds a fault whether or not it changed this run's result."""
