"""A short K: each wave keeps its rows of A in registers, and B passes by. Start at `kernel`.

A tile's stores can begin only when its loop ends, and with a short K they take as long as the
loop. Here a column of fragments has its whole K at once, so its results are stored while the next
column is multiplied, and A is loaded only once.

choice      Which requests it serves, in what `shape`, and with what `forecast`
kernel      Which calls it serves, and each workgroup's columns
feeds       A to registers, and B through LDS
products    A column's multiplies, with any block scales
stages      The epilogue, as code to put between multiplies
loop        All of those in their order
"""
