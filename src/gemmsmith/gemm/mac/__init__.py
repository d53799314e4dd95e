"""What multiplies. `base` is the interface, and `choose` picks by the target's capabilities.

`matrix` and `vector` are the multipliers. `block_scaled` and `expanded` wrap either.
"""
