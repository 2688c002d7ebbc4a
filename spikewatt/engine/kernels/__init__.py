"""The Numba kernels. Each reads a struct of sizes and pointers, and runs a range of steps."""
