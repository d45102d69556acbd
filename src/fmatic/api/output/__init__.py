"""Code for use without Python: assembly, C headers, objects and shared libraries."""
