"""Interpolates a field on 2,000 spectral elements, checks the result, and times it beside NumPy."""

import timeit

import numpy as np

import fmatic as fm

SUBSCRIPTS = "ai,bj,ck,eijk->eabc"
POINTS = 4


def main():
    # The matrix that takes values at the Gauss points to values at evenly spaced ones.
    legendre = np.polynomial.legendre
    gauss, even = legendre.leggauss(POINTS)[0], np.linspace(-1, 1, POINTS)
    basis = legendre.legvander(even, POINTS - 1) @ np.linalg.inv(
        legendre.legvander(gauss, POINTS - 1)
    )
    field = np.random.default_rng(0).standard_normal((2000, POINTS, POINTS, POINTS))
    operands = basis, basis, basis, field

    def by_matmul():
        partial = basis @ (field.reshape(-1, POINTS) @ basis.T).reshape(-1, POINTS, POINTS)
        return (basis @ partial.reshape(len(field), POINTS, -1)).reshape(field.shape)

    sides = {
        "fmatic.einsum": lambda: fm.einsum(SUBSCRIPTS, *operands),
        "numpy.einsum(optimize=True)": lambda: np.einsum(SUBSCRIPTS, *operands, optimize=True),
        "three numpy.matmul": by_matmul,
    }
    print(f"{SUBSCRIPTS} on {len(field)} elements of {POINTS}×{POINTS}×{POINTS} points")
    expected = np.einsum(SUBSCRIPTS, *operands)
    for side in sides.values():
        np.testing.assert_allclose(side(), expected, atol=1e-12)
    print("All results agree with numpy.einsum to 1e-12.\n")

    times = {
        name: min(timeit.repeat(side, number=10, repeat=20)) / 10 for name, side in sides.items()
    }
    for name, seconds in times.items():
        print(f"{name:<28}{seconds * 1e6:8.1f} µs {seconds / times['fmatic.einsum']:6.1f}×")


if __name__ == "__main__":
    main()
