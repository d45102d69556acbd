"""A pytest plugin that puts the functions of `fm.linalg` in `numpy.linalg`, for NumPy's tests."""

import numpy as np

import fmatic as fm

for name in set(fm.linalg.__all__) & set(np.linalg.__all__):
    setattr(np.linalg, name, getattr(fm.linalg, name))
