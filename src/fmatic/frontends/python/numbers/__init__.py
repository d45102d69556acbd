"""Single numbers as Python computes with them: exact integers, `math`, and NumPy's warnings."""
