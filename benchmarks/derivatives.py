"""Derivatives from several fields, beside JAX's under `jit` and `vmap`.

Each function takes its array library first, so both sides run the same source. Where a row has a
loop, JAX gets `lax.scan` through `repeat`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import fmatic as fm
from benchmarks.problem import check, random_array
from benchmarks.results import Measure, Result, Target
from fmatic.cli.timing import best_times, repeater
from fmatic.ir.trees import leaves


def neo_hookean(xp, f):
    volume = xp.log(xp.linalg.det(f))
    return 0.5 * (xp.trace(f.T @ f) - 3) - volume + 0.7 * volume**2


def ogden(xp, f):
    stretches = xp.sqrt(xp.linalg.eigvalsh(f.T @ f))
    return (stretches**1.3).sum() - xp.log(xp.linalg.det(f))


def dihedral(xp, atoms):
    first, middle, last = atoms[1] - atoms[0], atoms[2] - atoms[1], atoms[3] - atoms[2]
    m, n = xp.cross(first, middle), xp.cross(middle, last)
    angle = xp.arctan2(xp.sqrt(middle @ middle) * (first @ n), m @ n)
    return 1 + xp.cos(3 * angle - 0.4)


def bonds(xp, x, pairs):
    apart = x[pairs[:, 0]] - x[pairs[:, 1]]
    return ((xp.sqrt((apart * apart).sum(1)) - 1) ** 2).sum()


def projection(xp, camera, point):
    angle = xp.sqrt(camera[:3] @ camera[:3])
    axis, cos = camera[:3] / angle, xp.cos(angle)
    turned = point * cos + xp.cross(axis, point) * xp.sin(angle) + axis * (axis @ point) * (1 - cos)
    seen = turned + camera[3:6]
    flat = -seen[:2] / seen[2]
    square = flat @ flat
    return camera[6] * (1 + square * (camera[7] + camera[8] * square)) * flat


def propagated(xp, a, p):
    return ((a @ p @ a.T) ** 2).sum()


def gaussian(xp, factor, x):
    covariance = factor @ factor.T + xp.eye(len(x))
    return xp.linalg.slogdet(covariance)[1] + x @ xp.linalg.solve(covariance, x)


def repeat(xp, step, state, inputs):
    if xp is np:
        for each in inputs:
            state = step(state, each)
        return state
    return _jax().lax.scan(lambda state, each: (step(state, each), None), state, inputs)[0]


def kalman(xp, f, observed):
    def step(state, z):
        x, p, total = state
        x, p = f @ x, f @ p @ f.T + 0.1 * xp.eye(4)
        variance, miss = p[0, 0] + 0.5, z - x[0]
        gain = p[:, 0] / variance
        total = total + xp.log(variance) + miss * miss / variance
        return x + gain * miss, p - xp.outer(gain, p[0]), total

    return repeat(xp, step, (xp.zeros(4), xp.eye(4), xp.float64(0)), observed)[2]


def diffusion(xp, u, sources):
    def step(u, source):
        inner = u[1:-1] + 0.1 * (1 + u[1:-1] ** 2) * (u[2:] - 2 * u[1:-1] + u[:-2]) + source
        return xp.concatenate((u[:1], inner, u[-1:]))

    return (repeat(xp, step, u.copy(), sources) ** 2).sum()


def network(xp, x, y, weights):
    first, bias, second = weights
    return (second @ xp.tanh(first @ x + bias) - y) ** 2


def call_price(xp, spot, strike, volatility, years):
    width = volatility * xp.sqrt(years)
    d = (xp.log(spot / strike) + 0.02 * years) / width + width / 2
    above, below = (1 / (1 + xp.exp(-1.702 * x)) for x in (d, d - width))
    return spot * above - strike * xp.exp(-0.02 * years) * below


class Row(NamedTuple):
    function: Callable
    signature: str | None
    kind: str
    argnums: int | tuple
    inputs: Callable


def _random(*shape):
    return random_array("f64", *shape)


def _strains(count):
    return lambda: [np.eye(3) + _random(count, 3, 3) / 9]


def _molecule():
    return _random(2000, 3) * 9, np.arange(4000)[:, None] // 2 * [1, 7] % 1000 + [0, 1000]


def _views():
    return _random(1000, 9) / 3, _random(1000, 3) / 3 + [0, 0, 9]


def _options():
    return [1 + abs(_random(5000)) / 4 for _ in range(4)]


def _examples():
    return _random(1000, 8), _random(1000), (_random(16, 8), _random(16), _random(16))


ROWS = {
    "stress": Row(neo_hookean, "(3,3)->()", "grad", 0, _strains(2000)),
    "tangent": Row(neo_hookean, "(3,3)->()", "hessian", 0, _strains(400)),
    "principal-stress": Row(ogden, "(3,3)->()", "grad", 0, _strains(2000)),
    "dihedral-forces": Row(dihedral, "(4,3)->()", "grad", 0, lambda: [_random(1500, 4, 3)]),
    "bond-forces": Row(bonds, None, "grad", 0, _molecule),
    "camera": Row(projection, "(9),(3)->(2)", "jacobian", (0, 1), _views),
    "covariance": Row(
        propagated, "(n,n),(n,n)->()", "grad", (0, 1), lambda: [*_random(2, 250, 6, 6)]
    ),
    "gaussian": Row(
        gaussian, "(n,n),(n)->()", "grad", 0, lambda: [_random(800, 4, 4), _random(800, 4)]
    ),
    "kalman": Row(
        kalman, "(4,4),(t)->()", "grad", 0, lambda: [_random(100, 4, 4) / 3, _random(100, 50)]
    ),
    "diffusion": Row(diffusion, None, "grad", 0, lambda: [_random(1000) / 4, _random(50) / 999]),
    "network": Row(network, "(n),()->()", "grad", 2, _examples),
    "greeks": Row(call_price, "(),(),(),()->()", "grad", (0, 2, 3), _options),
}


def _jax():
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def _kernel(row):
    function = row.function
    by_count = (
        lambda a: function(np, a),
        lambda a, b: function(np, a, b),
        lambda a, b, c: function(np, a, b, c),
        lambda a, b, c, d: function(np, a, b, c, d),
    )
    return fm.kernel(by_count[function.__code__.co_argcount - 2], signature=row.signature)


def _peers(row, count):
    """Both of JAX's modes, where a user could take either."""
    jax = _jax()
    f = partial(row.function, jax.numpy)
    stacked = row.signature.count("(") - 1 if row.signature else 0
    axes = [0] * stacked + [None] * (count - stacked)
    if isinstance(row.argnums, int) and row.argnums >= stacked > 0:
        return [jax.jit(jax.grad(lambda *args: jax.vmap(f, axes)(*args).sum(), row.argnums))]
    makers = {"grad": [jax.grad], "hessian": [jax.hessian], "jacobian": [jax.jacfwd, jax.jacrev]}
    derivatives = [make(f, row.argnums) for make in makers[row.kind]]
    return [jax.jit(jax.vmap(each, axes) if stacked else each) for each in derivatives]


def _first_call(function, inputs):
    start = time.perf_counter()
    answer = function(*inputs)
    return time.perf_counter() - start, answer


def measure_derivatives(settings):
    if "jax" not in settings.peers:
        return
    for name, row in ROWS.items():
        inputs, function = row.inputs(), _kernel(row)
        theirs, ours = _peers(row, len(inputs)), getattr(fm, row.kind)(function, row.argnums)
        on_device = _jax().device_put(inputs)
        (compiling, found), (jax_compiling, wanted) = (
            _first_call(ours, inputs),
            _first_call(theirs[0], on_device),
        )
        for pair in zip(leaves(found), leaves(wanted), strict=True):
            check(name, pair[0], np.asarray(pair[1]))
        sides = {n: repeater(each, *on_device) for n, each in enumerate(theirs)}
        sides |= {"fmatic": repeater(ours, *inputs), "function": repeater(function, *inputs)}
        times = best_times(sides, settings.seconds)
        seconds, own = times.pop("fmatic"), times.pop("function")
        peers = {"jax": min(times.values())} | ({"its function": own} if row.kind == "grad" else {})
        yield Result(name, seconds, peers)
        yield Result(f"{name}, first call", compiling, {"jax's first call": jax_compiling})


def _over(peer):
    return Measure(peer, lambda result: result.ratio(result.peers.get(peer)))


TARGETS = [
    Target(_over("jax"), 5, least=1.5),
    Target(_over("jax's first call"), least=1),
    Target(_over("its function"), least=0.2),
]
