"""What the compiled kernels of every stage are built from."""
