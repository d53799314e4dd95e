"""Running kernels on an AMD GPU through HIP, and `gemmsmith.matmul`. See docs/gpu.md."""
