"""`np.random.Generator`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fmatic.library.primitives import call_c
from fmatic.library.random.distributions import (
    Distributions,
    nonnegative,
    positive,
    probability,
    real,
    require,
    sampled,
    whole,
)

# NumPy's thresholds, each of which decides what is drawn.
_SMALL_WEIGHT = 0.1
_LARGE_POPULATION = 10_000
_LARGEST_URN = 10**9


class Generator(Distributions):
    _masks = False

    def _standard(self, name: str, size: Any, dtype: Any, out: Any, *parameters: Any) -> Any:
        """Of the functions that have a `dtype` and an `out`."""
        if np.dtype(dtype).name not in ("float32", "float64"):
            raise TypeError("`dtype` must be float32 or float64")
        if out is not None and out.dtype != np.dtype(dtype):
            raise TypeError("`out` has another type than `dtype`")

        def single(*values: Any) -> Any:
            narrow = [np.float32(x) for x in values]
            return float(call_c(f"random_{name}_f", np.float32, self.source, *narrow))

        draw = partial(self._real, name) if np.dtype(dtype).itemsize == 8 else single
        if out is None:
            return sampled(draw, dtype, size, *parameters)
        require(size is None or np.broadcast_shapes(size) == out.shape, "size must match out.shape")
        require(out.flags.c_contiguous or out.flags.f_contiguous, "`out` must be contiguous")
        target = out if out.flags.c_contiguous else out.T
        target[...] = sampled(draw, dtype, target.shape, *parameters)
        return out

    def _width(self, low: Any, high: Any) -> Any:
        return nonnegative("high - low", Distributions._width(self, low, high))

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._standard("standard_uniform", size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self._standard("standard_normal", size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, *, out: Any = None
    ) -> Any:
        return self._standard("standard_exponential", size, dtype, out)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        return self._standard("standard_gamma", size, dtype, out, nonnegative("shape", shape))

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: Any = False,
    ) -> Any:
        return self._integers(low, high, size, dtype, endpoint)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        return self._reals("vonmises", size, real(mu), nonnegative("kappa", kappa))

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        parameters = positive("df", df), nonnegative("nonc", nonc)
        return self._reals("noncentral_chisquare", size, *parameters)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        parameters = positive("dfnum", dfnum), positive("dfden", dfden), nonnegative("nonc", nonc)
        return self._reals("noncentral_f", size, *parameters)

    def zipf(self, a: Any, size: Any = None) -> Any:
        require(real(a) > 1, "a <= 1 or a is NaN")
        return self._counts("zipf", size, real(a))

    def logseries(self, p: Any, size: Any = None) -> Any:
        require(probability("p", p) < 1, "p >= 1")
        return self._counts("logseries", size, real(p))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        good, bad, taken = whole(ngood), whole(nbad), whole(nsample)
        require((good >= 0) & (bad >= 0) & (taken >= 0), "ngood, nbad or nsample < 0")
        require((good < _LARGEST_URN) & (bad < _LARGEST_URN), "ngood or nbad is too large")
        require(good + bad >= taken, "ngood + nbad < nsample")
        return self._counts("hypergeometric", size, good, bad, taken)

    def _dirichlet(self, weights: Any, out: Any) -> None:
        """Small weights break a stick, since their gamma numbers could all be 0."""
        if not len(weights) or not weights.max() < _SMALL_WEIGHT:
            Distributions._dirichlet(self, weights, out)
        elif weights.any():
            tails, stick = weights[::-1].cumsum()[::-1], 1.0
            for i in range(len(out) - 1):
                part = self._real("beta", weights[i], tails[i + 1])
                out[i] = stick * part
                stick *= 1 - part
                if tails[i + 1] == 0:
                    break
            out[-1] = stick

    def shuffle(self, x: Any, axis: Any = 0) -> None:
        self._shuffle(np.moveaxis(x, axis, 0))

    def permutation(self, x: Any, axis: Any = 0) -> Any:
        return self._permutation(x, axis)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: Any = True,
        p: Any = None,
        axis: Any = 0,
        shuffle: Any = True,
    ) -> Any:
        return self._choice(a, size, replace, p, axis, partial(self._distinct, shuffle))

    def _up_to(self, last: Any) -> Any:
        return self._count("bounded_uint64", 0, last, 0, 0)

    def _shuffle_down_to(self, x: Any, first: Any) -> None:
        for i in range(len(x) - 1, first - 1, -1):
            j = self._up_to(i)
            x[i], x[j] = x[j], x[i]

    def _distinct(self, shuffle: Any, out: Any, count: Any) -> None:
        """The tail of a shuffle for a large share, and else Floyd's method, with a hash table."""
        size = len(out)
        if count > _LARGE_POPULATION and size > count // (50 if shuffle else 20):
            every = np.arange(count)
            self._shuffle_down_to(every, max(count - size, 1))
            out[:] = every[count - size :]
            return
        taken = np.full(2 * size + 1, -1)
        for i in range(size):
            last = count - size + i
            value = self._up_to(last)
            out[i] = last if taken[_slot(taken, value)] == value else value
            taken[_slot(taken, out[i])] = out[i]
        if shuffle:
            self._shuffle_down_to(out, 1)


def _slot(table: Any, value: Any) -> Any:
    """Where the value is, or else where it would go."""
    at = int(value) * 0x9E3779B1 % 2**32 % len(table)
    while table[at] >= 0 and table[at] != value:
        at = at + 1 if at + 1 < len(table) else 0
    return at
