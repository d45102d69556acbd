"""The methods of lists and sets, and `heapq`, in the kernel language."""
