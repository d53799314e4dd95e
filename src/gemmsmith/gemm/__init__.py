"""The GEMM planner and the kernel's parts."""
