"""How an operand reaches the multiplier. Each kind of feed is one file, listed in `kinds`."""
