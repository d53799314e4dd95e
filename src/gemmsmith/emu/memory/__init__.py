"""Memory: the two spaces, and the instructions that reach them."""
