"""What a kernel is asked to compute, with no word of any GPU.

`problem` is the GEMM itself, over the number `formats`, and `contraction` an einsum as one.

`epilogue` is what happens to a sum on its way to D: stages over named tensors. `fusion` makes the
stages from a user's options, with the `activations` and the user's own `function`. Their
arithmetic is written on `terms`, which record it as a `formula`.
"""
