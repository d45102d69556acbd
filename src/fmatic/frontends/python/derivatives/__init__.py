"""`grad` and its relatives in a kernel, as `forward` and `reverse` operations of the IR."""
