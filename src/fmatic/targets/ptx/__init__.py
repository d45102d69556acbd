"""NVIDIA GPUs, through PTX. `ptxas` or the driver allocates the registers."""
