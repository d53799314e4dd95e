"""Matrix instructions: MFMA, SMFMAC, WMMA and SWMMAC, dense, sparse and scaled.

`operation` reads an instruction's name and modifiers, `layouts` says which lane holds what,
`elements` has the number formats, and `steps` multiplies.
"""

from gemmsmith.emu.matrix.steps import compile_matrix

__all__ = ["compile_matrix"]
