"""Matrix instructions: MFMA, SMFMAC, WMMA and SWMMAC, dense, sparse and scaled."""

from gemmsmith.emu.matrix.steps import compile_matrix

__all__ = ["compile_matrix"]
