"""Write, optimise, run and check GEMM kernels for AMD GPUs, with no GPU."""
