"""Whole kernels from several fields, as their users write them."""

import cmath
import math
from dataclasses import dataclass

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample


def gravity(pos, mass, softening=1e-2):
    acc = np.zeros_like(pos)
    for i in range(len(pos)):
        for j in range(len(pos)):
            if i == j:
                continue
            d = pos[j] - pos[i]
            acc[i] += mass[j] * d / (d @ d + softening**2) ** 1.5
    return acc


H = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0]])


@fm.kernel(signature="(n),(n,n),(m)->(n),(n,n)")
def kalman_update(x, p, z):
    s = H @ p @ H.T + 0.1 * np.eye(2)
    gain = p @ H.T @ np.linalg.inv(s)
    return x + gain @ (z - H @ x), (np.eye(len(x)) - gain @ H) @ p


@fm.kernel(signature="(),(),()->()")
def black_scholes(spot, strike, years, rate=0.02, volatility=0.3):
    def normal(d):
        return 0.5 * (1 + math.erf(d / math.sqrt(2)))

    spread = volatility * math.sqrt(years)
    d1 = (math.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * normal(d1) - strike * math.exp(-rate * years) * normal(d1 - spread)


def sparse_product(data, indices, starts, x):
    y = np.empty(len(starts) - 1)
    for row in range(y.size):
        span = slice(starts[row], starts[row + 1])
        y[row] = np.dot(data[span], x[indices[span]])
    return y


def histogram(values, bins):
    counts = np.zeros(bins, dtype=np.int64)
    low, high = values.min(), values.max()
    for value in values.flat:
        counts[min(int((value - low) / (high - low) * bins), bins - 1)] += 1
    return counts


def nearest_centre(points, centres):
    return np.argmin(((points[:, None, :] - centres[None]) ** 2).sum(axis=-1), axis=1)


def time_warp(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            cost[i, j] = abs(x - y) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def fourier(x):
    n, a = len(x), x.astype(np.complex128)
    bits = n.bit_length() - 1
    for i in range(n):
        j = 0
        for b in range(bits):
            j |= (i >> b & 1) << (bits - 1 - b)
        if i < j:
            a[i], a[j] = a[j], a[i]
    size = 2
    while size <= n:
        for start in range(0, n, size):
            for k in range(size // 2):
                t = cmath.exp(-2j * math.pi * k / size) * a[start + k + size // 2]
                a[start + k + size // 2] = a[start + k] - t
                a[start + k] += t
        size *= 2
    return a


def life(board):
    near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
    return ((near == 3) | (board == 1) & (near == 2)).astype(board.dtype)


@dataclass
class Lorenz:
    sigma: float = 10.0
    rho: float = 28.0

    def slope(self, state):
        x, y, z = state
        return np.array([self.sigma * (y - x), x * (self.rho - z) - y, x * y - 8 / 3 * z])


def runge_kutta(system, y, dt, steps):
    path = np.empty((steps, *y.shape))
    for step in range(steps):
        k1 = system.slope(y)
        k2 = system.slope(y + dt / 2 * k1)
        k3 = system.slope(y + dt / 2 * k2)
        k4 = system.slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[step] = y
    return path


def conjugate_gradient(a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r
    while np.linalg.norm(r) > 1e-14:
        alpha = (r @ r) / (p @ a @ p)
        x += alpha * p
        new = r - alpha * (a @ p)
        p = new + (new @ new) / (r @ r) * p
        r = new
    return x


def monte_carlo(seed, draws):
    state, inside = np.uint64(seed), 0
    for _ in range(draws):
        state ^= state << np.uint64(13)
        state ^= state >> np.uint64(7)
        state *= 0x9E3779B97F4A7C15
        x, y = (state >> 32) / 2**32, (state & 0xFFFFFFFF) / 2**32
        inside += x * x + y * y < 1
    return 4 * inside / draws


def median_filter(image):
    out = image.copy()
    for i, j in np.ndindex(image.shape[0] - 2, image.shape[1] - 2):
        window = image[i : i + 3, j : j + 3].flatten()
        for k in range(1, 9):
            while k > 0 and window[k - 1] > window[k]:
                window[k - 1], window[k] = window[k], window[k - 1]
                k -= 1
        out[i + 1, j + 1] = window[4]
    return out


def network(x, layers):
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    return np.tanh(x @ layers[-1][0])


def assemble(nodes, triangles):
    load = np.zeros(len(nodes))
    for corners in triangles:
        a, b, c = nodes[corners]
        np.add.at(load, corners, abs(np.linalg.det(np.stack([b - a, c - a]))) / 6)
    return load


def moments(x):
    return [np.mean(x, axis=axis).max() for axis in range(x.ndim)], np.isclose(x, 1, atol=0.5).sum()


SPD = sample(4, 4) @ sample(4, 4).T + np.eye(4)
LAYERS = ((sample(3, 5), sample(5)), (sample(5, 2), None))

PROGRAMS = {
    gravity: (sample(9, 3), sample(9) + 3),
    kalman_update: (sample(5, 4), SPD, sample(5, 2)),
    black_scholes: (sample(11) + 10, 10.0, sample(11) + 3),
    sparse_product: (sample(5), np.array([0, 2, 1, 0, 2], "i4"), np.array([0, 2, 2, 5]), sample(3)),
    histogram: (sample(7, 11), 5),
    nearest_centre: (sample(70, 3), sample(4, 3)),
    time_warp: (sample(70), sample(9)),
    fourier: (sample(128),),
    life: (sample(5, 6, dtype="?").astype("u1"),),
    runge_kutta: (Lorenz(), sample(3), 0.01, 5),
    conjugate_gradient: (SPD, sample(4)),
    monte_carlo: (12345, 100),
    median_filter: (sample(5, 6, dtype="u1"),),
    network: (sample(4, 3), LAYERS),
    assemble: (sample(5, 2), np.array([[0, 1, 2], [1, 2, 3], [2, 3, 4]])),
    moments: (sample(3, 4),),
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_matches_python(program):
    check(program, *PROGRAMS[program], ulps=64)


def _first_above(t, level):
    total = 0
    for i, j, k in np.ndindex(t.shape):
        if j == k:
            continue
        if t[i, j, k] > level:
            break
        total += t[i, j, k]
    else:
        return total, -1
    return total, 100 * i + 10 * j + k


def test_a_loop_over_ndindex_is_one_loop_to_break_out_of_and_a_nest_to_plan():
    for level in (1.9, 9.0):
        check(_first_above, sample(3, 4, 5), level)
    check(_first_above, sample(3, 0, 5), 0.0, types=False)

    def scale(m):
        for index in np.ndindex(m.shape):
            m[index] *= index[1]

    assert "vectorise" in fm.compile(fm.kernel(scale), "f64[n,m]", target="znver4").schedule
