"""`np.random.RandomState`, and so the functions of `np.random` itself.

NumPy has frozen these streams, and exports only the algorithms that `Generator` still uses. The
others are here. They call the C library's `log`, `exp` and `pow` as NumPy does, for the same bits.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.primitives import call_c
from fmatic.library.random.distributions import Distributions, nonnegative, require

_TWISTER_WORDS = 624  # then comes the place of the next
_WORD = 0xFFFFFFFF


def c_log(x: Any) -> Any:
    return call_c("log", float, x)


def c_exp(x: Any) -> Any:
    return call_c("exp", float, x)


def c_pow(x: Any, y: Any) -> Any:
    return call_c("pow", float, x, y)


def _uniform(state: Any) -> Any:
    return call_c("random_standard_uniform", float, state.source)


def _normal(state: Any) -> Any:
    """Marsaglia's polar method."""
    if state.has_spare[0]:
        value = float(state.spare[0])
        state.has_spare[0], state.spare[0] = 0, 0
        return value
    while True:
        x, y = 2 * _uniform(state) - 1, 2 * _uniform(state) - 1
        square = x * x + y * y
        if 0 < square < 1:
            factor = math.sqrt(-2 * c_log(square) / square)
            state.has_spare[0], state.spare[0] = 1, factor * x
            return factor * y


def _exponential(state: Any) -> Any:
    return -c_log(1 - _uniform(state))


def _small_gamma(state: Any, shape: Any) -> Any:
    while True:
        u, limit = _uniform(state), _exponential(state)
        if u > 1 - shape:
            tail = -c_log((1 - u) / shape)
            u, limit = 1 - shape + shape * tail, limit + tail
        x = c_pow(u, 1 / shape)
        if x <= limit:
            return x


def _large_gamma(state: Any, shape: Any) -> Any:
    """Marsaglia and Tsang's method."""
    base = shape - 1 / 3
    step = 1 / math.sqrt(9 * base)
    while True:
        x = _normal(state)
        root = 1 + step * x
        if root <= 0:
            continue
        cube, u = root * root * root, _uniform(state)
        if u < 1 - 0.0331 * (x * x) * (x * x):
            return base * cube
        if c_log(u) < 0.5 * x * x + base * (1 - cube + c_log(cube)):
            return base * cube


def _beta(state: Any, a: Any, b: Any) -> Any:
    """Jöhnk's method where both are small, in logarithms if both powers underflow."""
    if not (a <= 1 and b <= 1):
        first = state._gamma(a)
        return first / (first + state._gamma(b))
    while True:
        u, v = _uniform(state), _uniform(state)
        x, y = c_pow(u, 1 / a), c_pow(v, 1 / b)
        if 0 < x + y <= 1:
            return x / (x + y)
        if x + y == 0:
            x, y = c_log(u) / float(a), c_log(v) / float(b)
            x, y = x - max(x, y), y - max(x, y)
            return c_exp(x - c_log(c_exp(x) + c_exp(y)))


def _chisquare(state: Any, df: Any) -> Any:
    return 2 * state._gamma(df / 2)


def _standard_t(state: Any, df: Any) -> Any:
    return math.sqrt(df / 2) * _normal(state) / math.sqrt(state._gamma(df / 2))


def _wald(state: Any, mean: Any, scale: Any) -> Any:
    normal = _normal(state)
    y = mean * normal * normal
    x = mean + mean / (2 * scale) * (y - math.sqrt(4 * scale * y + y * y))
    return x if _uniform(state) <= mean / (mean + x) else mean * mean / x


def _log_of_rest(state: Any) -> Any:
    return call_c("log1p", float, -_uniform(state))


# None stands for the algorithm that `Generator` has too.
_REALS: dict[str, Any] = {
    **dict.fromkeys(("standard_uniform", "uniform", "gumbel", "laplace", "logistic", "triangular")),
    "beta": _beta,
    "chisquare": _chisquare,
    "exponential": lambda state, scale: scale * _exponential(state),
    "f": lambda state, m, n: _chisquare(state, m) * n / (_chisquare(state, n) * m),
    "gamma": lambda state, shape, scale: scale * state._gamma(shape),
    "lognormal": lambda state, mean, sigma: c_exp(mean + sigma * _normal(state)),
    "normal": lambda state, loc, scale: loc + scale * _normal(state),
    "pareto": lambda state, a: c_exp(_exponential(state) / a) - 1,
    "power": lambda state, a: c_pow(1 - c_exp(-_exponential(state)), 1 / a),
    "rayleigh": lambda state, scale: scale * math.sqrt(-2 * _log_of_rest(state)),
    "standard_cauchy": lambda state: _normal(state) / _normal(state),
    "standard_exponential": _exponential,
    "standard_gamma": lambda state, shape: state._gamma(shape),
    "standard_normal": _normal,
    "standard_t": _standard_t,
    "wald": _wald,
    "weibull": lambda state, a: c_pow(_exponential(state), 1 / a) if a else 0.0,
}


class RandomState(Distributions):
    _masks = True
    _whole = np.long  # which has 32 bits on Windows

    def _real(self, name: str, *parameters: Any) -> Any:
        if _REALS[name] is None:
            return Distributions._real(self, name, *parameters)
        return float(_REALS[name](self, *parameters))

    def _count(self, name: str, *parameters: Any) -> Any:
        if name == "negative_binomial":
            n, p = parameters
            return Distributions._count(self, "poisson", (1 - p) / p * self._gamma(n))
        if name == "geometric" and parameters[0] < 1 / 3:
            return int(np.ceil(_log_of_rest(self) / c_log(1 - parameters[0])))
        if name == "binomial" and not (parameters[0] and parameters[1]):
            _uniform(self)  # the old algorithm draws even where the answer is sure
        return Distributions._count(self, name, *parameters)

    def _gamma(self, shape: Any) -> Any:
        if shape == 1:
            return _exponential(self)
        if shape == 0:
            return 0.0
        return _small_gamma(self, float(shape)) if shape < 1 else _large_gamma(self, float(shape))

    def seed(self, seed: Any) -> None:
        if not self.is_twister or not isinstance(seed, (int, np.integer)):
            raise TypeError("a kernel can seed only the Mersenne Twister, and with one integer")
        require(0 <= seed <= _WORD, "Seed must be between 0 and 2**32 - 1")
        words, word = np.empty(_TWISTER_WORDS + 1, np.uint32), int(seed)
        for i in range(_TWISTER_WORDS):
            words[i] = word
            word = (1812433253 * (word ^ (word >> 30)) + i + 1) & _WORD
        words[-1] = _TWISTER_WORDS
        call_c("memcpy", None, self.source[0], words, words.size * words.itemsize)
        self.has_spare[0], self.spare[0] = 0, 0

    def random(self, size: Any = None) -> Any:
        return self._reals("standard_uniform", size)

    random_sample = ranf = sample = random

    def rand(self, *shape: Any) -> Any:
        return self.random(shape if shape else None)

    def standard_normal(self, size: Any = None) -> Any:
        return self._reals("standard_normal", size)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape if shape else None)

    def standard_exponential(self, size: Any = None) -> Any:
        return self._reals("standard_exponential", size)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self._reals("standard_gamma", size, nonnegative("shape", shape))

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        result = self._integers(low, high, size, self._whole if dtype is int else dtype, False)
        return dtype(result) if (dtype is int or dtype is bool) and not np.ndim(result) else result

    def shuffle(self, x: Any) -> None:
        self._shuffle(x)

    def permutation(self, x: Any) -> Any:
        return self._permutation(x, 0)

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        require(np.ndim(a) <= 1, "a must be 1-dimensional")
        return self._choice(a, size, replace, p, 0, self._distinct)

    def _distinct(self, out: Any, count: Any) -> None:
        out[:] = self.permutation(count)[: len(out)]
