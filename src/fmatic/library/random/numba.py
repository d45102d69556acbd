"""Numba's two generators, which stand for `np.random` and for Python's `random`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.random.distributions import real, require
from fmatic.library.random.legacy import RandomState, c_exp, c_log, c_pow


class NumpyModule(RandomState):
    """Nearly a `RandomState`, with fewer checks, and the gamma numbers of Python's `random`."""

    _whole = np.int64

    def _scale(self, name: str, value: Any) -> Any:
        return real(value)

    def _width(self, low: Any, high: Any) -> Any:
        return real(high) - real(low)

    def _real(self, name: str, *parameters: Any) -> Any:
        if name == "beta":
            first = self._gamma(parameters[0])
            return first / (first + self._gamma(parameters[1])) if first else 0.0
        return RandomState._real(self, name, *parameters)

    def _gamma(self, shape: Any) -> Any:
        require(0 < shape < math.inf, "a gamma distribution needs a positive shape")
        if shape == 1:
            return self.standard_exponential()
        return self._small_gamma(float(shape)) if shape < 1 else self._large_gamma(float(shape))

    def _small_gamma(self, shape: Any) -> Any:
        """Ahrens and Dieter's method GS."""
        whole = (math.e + shape) / math.e
        while True:
            share = whole * self.random()
            x = c_pow(share, 1 / shape) if share <= 1 else -c_log((whole - share) / shape)
            if self.random() <= (c_exp(-x) if share <= 1 else c_pow(x, shape - 1)):
                return x

    def _large_gamma(self, shape: Any) -> Any:
        """Cheng's method GB."""
        root = math.sqrt(2 * shape - 1)
        while True:
            u = self.random()
            if not 1e-7 < u < 0.9999999:
                continue
            level, logit = u * u * (1 - self.random()), c_log(u / (1 - u)) / root
            x = shape * c_exp(logit)
            bound = shape - math.log(4) + (shape + root) * logit - x
            if bound + (1 + math.log(4.5)) - 4.5 * level >= 0 or bound >= c_log(level):
                return x

    def seed(self, seed: Any) -> None:
        RandomState.seed(self, int(seed) & 0xFFFFFFFF)


class PythonModule(NumpyModule):
    def getrandbits(self, k: Any) -> Any:
        require(0 < k <= 64, "getrandbits() takes 1 to 64 bits")
        low = np.uint64(self._word())
        if k <= 32:
            return low >> np.uint64(32 - k)
        return low | np.uint64(self._word()) >> np.uint64(64 - k) << 32

    def _word(self) -> Any:
        return self._count("interval", 0xFFFFFFFF)

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> Any:
        numbers = range(start) if stop is None else range(start, stop, step)
        require(len(numbers) > 0, "empty range for randrange()")
        while True:
            place = int(self.getrandbits(len(numbers).bit_length()))
            if place < len(numbers):
                return numbers[place]

    def randint(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        return self.randrange(int(a), int(b) + 1)

    def shuffle(self, x: Any) -> None:
        for i in range(len(x) - 1, 0, -1):
            j = self.randrange(i + 1)
            x[i], x[j] = x[j].copy(), x[i].copy()

    def gauss(self, mu: Any, sigma: Any) -> Any:
        return self.normal(mu, sigma)

    normalvariate = gauss

    def lognormvariate(self, mu: Any, sigma: Any) -> Any:
        return self.lognormal(mu, sigma)

    def gammavariate(self, alpha: Any, beta: Any) -> Any:
        return self.gamma(alpha, beta)

    def betavariate(self, alpha: Any, beta: Any) -> Any:
        return self.beta(alpha, beta)

    def expovariate(self, lambd: Any) -> Any:
        return self.standard_exponential() / lambd


PYTHON_NAMES = (
    "betavariate", "expovariate", "gammavariate", "gauss", "getrandbits", "lognormvariate",
    "normalvariate", "randint", "random", "randrange", "seed", "shuffle", "uniform",
)  # fmt: skip
