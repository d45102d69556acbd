"""fmatic compiles small dense kernels to fused multiply-add code."""
