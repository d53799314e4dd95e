"""hipBLASLt's kernels coming in, and tuned libraries going out. See docs/hipblaslt.md."""
