"""Where each element lies: `layout` maps lanes and registers to coordinates, and `swizzle` moves
LDS addresses out of each other's banks. Each opens with an example."""
