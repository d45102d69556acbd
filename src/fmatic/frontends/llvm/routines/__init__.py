"""What stands for an intrinsic, or for a routine of a library."""
