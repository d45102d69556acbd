"""Random numbers: fmatic's own, and the streams of NumPy's generators."""
