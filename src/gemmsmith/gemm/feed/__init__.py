"""How an operand reaches the multiplier. `base` is the interface, and `kinds` lists the feeds.

Each feed is one file: `staged`, `direct_lds`, `tensor`, `direct`, `packed` and `gather`. They share
`window`, the addresses of a tile in memory, and `image`, its layout in LDS.
"""
