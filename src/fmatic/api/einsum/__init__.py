"""`einsum`, `matmul`, `tensordot` and constant operands."""
