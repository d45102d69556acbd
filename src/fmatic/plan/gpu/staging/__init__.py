"""Plans that take items through shared memory, and the tensor cores that work on them there."""
