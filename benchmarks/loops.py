"""The rows that are written loops. fmatic and Numba compile the same source."""

import inspect
import re
from functools import partial

import numpy as np

import fmatic as fm
from benchmarks.loop_text import C_TYPES
from benchmarks.problem import Call, Problem, Row, random_array


def _numba_sources(function, arrays):
    """As written, and with every extent a constant."""
    source = inspect.getsource(function).replace(f"def {function.__name__}(", "def kernel(")
    named = dict(zip(inspect.signature(function).parameters, arrays, strict=True))
    fixed = re.sub(r"(\w+)\.shape\[(\d)\]", lambda m: str(named[m[1]].shape[int(m[2])]), source)
    return [source, fixed]


def _c_source(function, arrays, body):
    """`x_0` is the first extent of `x`."""
    named = dict(zip(inspect.signature(function).parameters, arrays, strict=True))
    lines = ["#include <tgmath.h>", "#define EACH(i, count) for (long i = 0; i < (count); i++)"]
    lines += [f"typedef {C_TYPES[arrays[0].dtype.char]} real;"]
    lines += [f"#define {x}_{n} {size}" for x, a in named.items() for n, size in enumerate(a.shape)]
    parameters = ", ".join(
        f"real (*restrict {name}){''.join(f'[{size}]' for size in array.shape[1:])}"
        for name, array in named.items()
    )
    return "\n".join([*lines, f"KERNEL({parameters}) {{{body}}}"])


def _problem(function, element, shapes, flops, formula, c):
    arrays = [random_array(element, *shape) for shape in shapes]
    return Problem(
        arrays[:-1],
        arrays[-1],
        flops,
        fmatic=lambda: Call(fm.kernel(function, fastmath=True), arrays),
        formula=formula,
        numba=_numba_sources(function, arrays),
        c=[_c_source(function, arrays, c)],
    )


def star(u, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                out[i, j, k] = 0.4 * u[i + 1, j + 1, k + 1] + 0.1 * (
                    u[i, j + 1, k + 1]
                    + u[i + 2, j + 1, k + 1]
                    + u[i + 1, j, k + 1]
                    + u[i + 1, j + 2, k + 1]
                    + u[i + 1, j + 1, k]
                    + u[i + 1, j + 1, k + 2]
                )


def _window(u, i, j, k):
    n = len(u) - 2
    return u[i : i + n, j : j + n, k : k + n]


def _cubes(footprint):
    n = round((footprint / 16) ** (1 / 3))
    return n**3, [(n + 2,) * 3, (n,) * 3]


def stencil_7(footprint):
    def formula(xp, u):
        faces = [(0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)]
        first, *others = (_window(u, *face) for face in faces)
        return 0.4 * _window(u, 1, 1, 1) + 0.1 * sum(others, first)

    c = """EACH(i, out_0) EACH(j, out_1) EACH(k, out_2)
        out[i][j][k] = 0.4 * u[i+1][j+1][k+1] + 0.1 * (u[i][j+1][k+1] + u[i+2][j+1][k+1]
            + u[i+1][j][k+1] + u[i+1][j+2][k+1] + u[i+1][j+1][k] + u[i+1][j+1][k+2]);"""
    points, shapes = _cubes(footprint)
    return _problem(star, "f64", shapes, 8 * points, formula, c)


def box(w, u, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                total = 0.0
                for a in range(3):
                    for b in range(3):
                        for c in range(3):
                            total += w[a, b, c] * u[i + a, j + b, k + c]
                out[i, j, k] = total


def stencil_27(footprint):
    def formula(xp, w, u):
        return sum(w[place] * _window(u, *place) for place in np.ndindex(3, 3, 3))

    c = """EACH(i, out_0) EACH(j, out_1) EACH(k, out_2) {
        real total = 0;
        EACH(a, 3) EACH(b, 3) EACH(c, 3) total += w[a][b][c] * u[i+a][j+b][k+c];
        out[i][j][k] = total;
    }"""
    points, shapes = _cubes(footprint)
    return _problem(box, "f64", [(3, 3, 3), *shapes], 54 * points, formula, c)


def convolve(x, taps, out):
    for i in range(out.shape[0]):
        total = np.float32(0)
        for k in range(taps.shape[0]):
            total += taps[k] * x[i + k]
        out[i] = total


def fir(footprint):
    c = """EACH(i, out_0) {
        real total = 0;
        EACH(k, taps_0) total += taps[k] * x[i + k];
        out[i] = total;
    }"""
    n = footprint // 8
    shapes = [(n + 31,), (32,), (n,)]
    return _problem(convolve, "f32", shapes, 64 * n, lambda xp, x, taps: xp.correlate(x, taps), c)


def gelu_loop(x, out):
    for i in range(out.shape[0]):
        v = x[i]
        out[i] = 0.5 * v * (1 + np.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))


def gelu(footprint):
    def formula(xp, v):
        return 0.5 * v * (1 + xp.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))

    c = """EACH(i, out_0) {
        real v = x[i];
        out[i] = 0.5 * v * (1 + tanh(0.7978845608 * (v + 0.044715 * v * v * v)));
    }"""
    n = footprint // 16
    return _problem(gelu_loop, "f64", [(n,), (n,)], 9 * n, formula, c)


def decay_loop(x, y, out):
    for i in range(out.shape[0]):
        out[i] = y[i] * np.exp(-x[i] * x[i]) + x[i]


def decay(footprint):
    c = "EACH(i, out_0) out[i] = y[i] * exp(-x[i] * x[i]) + x[i];"
    n = footprint // 12
    return _problem(
        decay_loop, "f32", [(n,)] * 3, 4 * n, lambda xp, x, y: y * xp.exp(-x * x) + x, c
    )


def horner(c, x, out):
    for i in range(out.shape[0]):
        total = c[0]
        for k in range(1, 9):
            total = total * x[i] + c[k]
        out[i] = total


def polynomial(footprint):
    c = """EACH(i, out_0) {
        real total = c[0];
        EACH(k, 8) total = total * x[i] + c[k + 1];
        out[i] = total;
    }"""
    n = footprint // 16
    return _problem(horner, "f64", [(9,), (n,), (n,)], 16 * n, lambda xp, c, x: xp.polyval(c, x), c)


def inner(x, y, out):
    total = 0.0
    for i in range(x.shape[0]):
        total += x[i] * y[i]
    out[0] = total


def dot(footprint):
    c = "real total = 0; EACH(i, x_0) total += x[i] * y[i]; out[0] = total;"
    n = footprint // 16
    return _problem(inner, "f64", [(n,), (n,), (1,)], 2 * n, lambda xp, x, y: x[None] @ y, c)


def row_distances(x, y, out):
    for i in range(x.shape[0]):
        total = 0.0
        for k in range(x.shape[1]):
            total += (x[i, k] - y[i, k]) ** 2
        out[i] = np.sqrt(total)


def distances(columns, footprint):
    def formula(xp, x, y):
        difference = x - y
        return xp.sqrt(xp.einsum("ik,ik->i", difference, difference))

    c = """EACH(i, x_0) {
        real total = 0;
        EACH(k, x_1) total += (x[i][k] - y[i][k]) * (x[i][k] - y[i][k]);
        out[i] = sqrt(total);
    }"""
    n = footprint // (16 * columns + 8)
    shapes = [(n, columns), (n, columns), (n,)]
    return _problem(row_distances, "f64", shapes, 3 * n * columns, formula, c)


def accelerations(place, mass, out):
    for i in range(mass.shape[0]):
        ax = ay = az = 0.0
        for j in range(mass.shape[0]):
            dx = place[0, j] - place[0, i]
            dy = place[1, j] - place[1, i]
            dz = place[2, j] - place[2, i]
            square = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (square * np.sqrt(square))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        out[0, i] = ax
        out[1, i] = ay
        out[2, i] = az


def n_body(footprint):
    def formula(xp, place, mass):
        apart = place[:, None, :] - place[:, :, None]
        square = (apart * apart).sum(axis=0) + 0.01
        return (apart * (mass / (square * xp.sqrt(square)))).sum(axis=2)

    c = """EACH(i, mass_0) {
        real ax = 0, ay = 0, az = 0;
        EACH(j, mass_0) {
            real dx = place[0][j] - place[0][i], dy = place[1][j] - place[1][i];
            real dz = place[2][j] - place[2][i], square = dx * dx + dy * dy + dz * dz + 0.01;
            real pull = mass[j] / (square * sqrt(square));
            ax += pull * dx, ay += pull * dy, az += pull * dz;
        }
        out[0][i] = ax, out[1][i] = ay, out[2][i] = az;
    }"""
    return _problem(accelerations, "f64", [(3, 256), (256,), (3, 256)], 18 * 256**2, formula, c)


LOOPS = [
    Row("f64-stencil-7", stencil_7),
    Row("f64-stencil-27", stencil_27),
    Row("f32-fir", fir),
    Row("f64-gelu", gelu),
    Row("f32-decay", decay),
]
AT_THE_BOUND = [
    Row("f64-polynomial", polynomial),
    Row("f64-dot", dot),
    Row("f64-distances-3", partial(distances, 3)),
    Row("f64-distances-16", partial(distances, 16)),
    Row("f64-n-body", n_body),
]
