"""A GEMM call, laid out from `kernel.json` alone. Start at `call`, which joins the others.

`operands` checks the user's arrays against the kernel. `binding` works out arguments, grids and
buffer sizes from the sizes alone, so it serves timing and real GPUs too. `numbers` rounds values,
`inputs` and `packing` put A and B in the kernel's order, and `storage` puts arrays in buffers.
"""
