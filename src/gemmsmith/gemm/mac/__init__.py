"""What multiplies. `choose` picks a multiplier by the target's capabilities."""
