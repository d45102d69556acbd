"""`numpy.linalg` and some of `scipy.linalg`, for one matrix at a time.

`functions.py` has one entry for each function that users call, and the other modules have the
algorithms. They are written so that the items of a stack can share a vector, one to a lane:

- No subscript depends on an element's value. A loop visits every candidate and tests it instead.
- An error is raised only at the end.
- An item that has converged leaves its loop, so waiting for its neighbours does not change it.
"""
