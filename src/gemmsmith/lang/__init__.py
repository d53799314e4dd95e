"""What a kernel author writes with."""
