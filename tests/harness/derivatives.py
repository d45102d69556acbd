"""Holds derivatives, in both modes, to finite differences of the plain function."""

import numpy as np

import fmatic as fm
from tests.harness.kernels import sample


def differences(function, args, place, step=1e-3):
    """The Jacobian along one argument, by central differences of the sixth order."""
    x = np.array(args[place], float)

    def at(index, distance):
        moved = x.copy()
        moved[index] += distance
        given = [a.copy() if isinstance(a, np.ndarray) else a for a in args]
        given[place] = moved if isinstance(args[place], np.ndarray) else float(moved)
        return np.asarray(function(*given), float)

    weights = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
    columns = [
        sum(w * (at(index, n * step) - at(index, -n * step)) for n, w in weights.items()) / step
        for index in np.ndindex(x.shape)
    ]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def check_derivatives(function, *args, step=1e-3, tolerance=1e-8):
    """Along every float argument, in both modes. The arguments must stay as they were."""
    places = [n for n, x in enumerate(args) if np.asarray(x).dtype.kind == "f"]
    before = [np.copy(x) for x in args]
    primals = [args[place] for place in places]
    held = tuple(None if n in places else x for n, x in enumerate(args))

    def given(*floats):
        return function(
            *[floats[places.index(n)] if n in places else x for n, x in enumerate(held)]
        )

    f = function if len(places) == len(args) else given
    jacobians = [differences(function, args, place, step) for place in places]
    tangents = [sample(*np.shape(x), seed=n + 1)[()] for n, x in enumerate(primals)]
    value, tangent = fm.jvp(f, primals, tangents)
    expected = sum(np.tensordot(j, t, np.ndim(t)) for j, t in zip(jacobians, tangents, strict=True))
    slack = tolerance * max(1, *(abs(j).max() for j in jacobians))
    np.testing.assert_allclose(value, function(*map(_own, args)), rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(tangent, expected, rtol=0, atol=10 * slack)
    cotangent = sample(*np.shape(value), seed=9)[()]
    for found, jacobian in zip(fm.vjp(f, *primals)[1](cotangent), jacobians, strict=True):
        expected = np.tensordot(cotangent, jacobian, np.ndim(value))
        np.testing.assert_allclose(found, expected, rtol=0, atol=10 * slack)
    for x, old in zip(args, before, strict=True):
        np.testing.assert_array_equal(x, old)


def _own(x):
    return x.copy() if isinstance(x, np.ndarray) else x
