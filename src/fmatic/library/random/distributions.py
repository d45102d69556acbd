"""The methods that NumPy's `Generator` and `RandomState` share, with the same values and errors.

A kernel holds a generator as a named tuple of arrays that lie over its state, and calls the C
functions that NumPy exports for this purpose. A subclass says how one number is drawn.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fmatic.library.numpy.order import place_in
from fmatic.library.primitives import call_c

_GREATEST_MEAN = 2.0**63 - 10 * math.sqrt(2.0**63)  # of a Poisson distribution
_BINOMIAL_WORDS = 32  # at least the size of the C functions' scratch space
_SLACK = math.sqrt(np.finfo(float).eps)  # of a sum of probabilities


class State(NamedTuple):
    source: Any  # NumPy's `bitgen_t`
    has_spare: Any = None  # a `RandomState` makes normal numbers in pairs
    spare: Any = None
    is_twister: bool = False


def require(holds: Any, message: str) -> None:
    if not np.all(holds):
        raise ValueError(message)


def real(value: Any) -> Any:
    return np.asarray(value, float) if np.ndim(value) else float(value)


def whole(value: Any) -> Any:
    return np.asarray(value, np.int64) if np.ndim(value) else int(value)


def nonnegative(name: str, value: Any) -> Any:
    require(np.isnan(real(value)) | ~np.signbit(real(value)), f"{name} < 0")
    return real(value)


def positive(name: str, value: Any) -> Any:
    require(np.logical_not(real(value) <= 0), f"{name} <= 0")
    return real(value)


def probability(name: str, value: Any) -> Any:
    require((real(value) >= 0) & (real(value) <= 1), f"{name} < 0, {name} > 1 or {name} is NaN")
    return real(value)


def sampled(draw: Any, dtype: Any, size: Any, *parameters: Any) -> Any:
    """One call of `draw` for each element, in C order."""
    if size is None and not sum([np.ndim(x) for x in parameters]):
        return draw(*parameters)
    shapes = [np.shape(x) for x in parameters]
    result = np.empty(np.broadcast_shapes(*shapes) if size is None else size, dtype)
    arrays = [np.broadcast_to(x, result.shape) for x in parameters]
    for index in np.ndindex(result.shape):
        result[index] = draw(*[array[index] for array in arrays])
    return result


def _unsigned(value: Any) -> Any:
    return np.asarray(value).astype(np.uint64)[()]


class Distributions(State):
    """A method whose name starts with an underscore is none of NumPy's."""

    _masks: ClassVar[bool]  # whether bounded integers come from masking, or else multiplying
    _whole: ClassVar[Any] = np.int64  # the type of counts and places

    def _real(self, name: str, *parameters: Any) -> Any:
        return call_c(f"random_{name}", float, self.source, *parameters)

    def _count(self, name: str, *parameters: Any) -> Any:
        return call_c(f"random_{name}", int, self.source, *parameters)

    def _reals(self, name: str, size: Any, *parameters: Any) -> Any:
        return sampled(partial(self._real, name), float, size, *parameters)

    def _counts(self, name: str, size: Any, *parameters: Any) -> Any:
        return sampled(partial(self._count, name), self._whole, size, *parameters)

    def _scale(self, name: str, value: Any) -> Any:
        return nonnegative(name, value)

    def _width(self, low: Any, high: Any) -> Any:
        width = real(high) - real(low)
        if not np.all(np.isfinite(width)):
            raise OverflowError("high - low range exceeds valid bounds")
        return width

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._reals("uniform", size, real(low), self._width(low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("normal", size, real(loc), self._scale("scale", scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._reals("lognormal", size, real(mean), self._scale("sigma", sigma))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("laplace", size, real(loc), self._scale("scale", scale))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("logistic", size, real(loc), self._scale("scale", scale))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("gumbel", size, real(loc), self._scale("scale", scale))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("exponential", size, self._scale("scale", scale))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("rayleigh", size, nonnegative("scale", scale))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._reals("gamma", size, nonnegative("shape", shape), nonnegative("scale", scale))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._reals("beta", size, positive("a", a), positive("b", b))

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._reals("chisquare", size, positive("df", df))

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        return self._reals("f", size, positive("dfnum", dfnum), positive("dfden", dfden))

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return self._reals("standard_t", size, positive("df", df))

    def standard_cauchy(self, size: Any = None) -> Any:
        return self._reals("standard_cauchy", size)

    def pareto(self, a: Any, size: Any = None) -> Any:
        return self._reals("pareto", size, positive("a", a))

    def power(self, a: Any, size: Any = None) -> Any:
        return self._reals("power", size, positive("a", a))

    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._reals("weibull", size, nonnegative("a", a))

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        return self._reals("wald", size, positive("mean", mean), positive("scale", scale))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        a, b, c = real(left), real(mode), real(right)
        require(np.logical_not(a > b), "left > mode")
        require(np.logical_not(b > c), "mode > right")
        require(a != c, "left == right")
        return self._reals("triangular", size, a, b, c)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        require(real(lam) >= 0, "lam < 0 or lam is NaN")
        require(real(lam) <= _GREATEST_MEAN, "lam value too large")
        return self._counts("poisson", size, real(lam))

    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._counts("geometric", size, positive("p", probability("p", p)))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        count, chance = real(n), positive("p", probability("p", p))
        require(count > 0, "n <= 0 or n is NaN")
        greatest = (1 - chance) / chance * (count + 10 * np.sqrt(count))
        require(greatest <= _GREATEST_MEAN, "n too large or p too small")
        return self._counts("negative_binomial", size, count, chance)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        require(whole(n) >= 0, "n < 0")
        scratch = np.zeros(_BINOMIAL_WORDS)

        def draw(chance: Any, count: Any) -> Any:
            return self._count("binomial", chance, count, scratch)

        return sampled(draw, self._whole, size, probability("p", p), whole(n))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances, scratch = np.array(probability("pvals", pvals)), np.zeros(_BINOMIAL_WORDS)
        if np.ndim(n) or chances.ndim != 1:
            raise TypeError("in a kernel, `multinomial` takes one `n` and one vector of `pvals`")
        require(len(chances) > 0 and chances[:-1].sum() <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        require(n >= 0, "n < 0")
        result = np.zeros((*shape_of(size), len(chances)), np.int64)
        for index in np.ndindex(result.shape[:-1]):
            operands = int(n), result[index], chances, len(chances), scratch
            call_c("random_multinomial", None, self.source, *operands)
        return result.astype(self._whole)

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        weights = np.asarray(alpha, float)
        require(weights.ndim == 1, "alpha must be a vector")
        require(np.logical_not(weights < 0), "alpha < 0")
        result = np.zeros((*shape_of(size), len(weights)))
        for index in np.ndindex(result.shape[:-1]):
            self._dirichlet(weights, result[index])
        return result

    def _dirichlet(self, weights: Any, out: Any) -> None:
        total = 0.0
        for i in range(len(out)):
            out[i] = self._real("standard_gamma", weights[i])
            total += out[i]
        out *= 1 / total

    def _integers(self, low: Any, high: Any, size: Any, dtype: Any, is_closed: Any) -> Any:
        first, end = (0, low) if high is None else (low, high)
        kind, width = np.dtype(dtype).kind, 8 * np.dtype(dtype).itemsize
        if kind not in ("b", "i", "u"):
            raise TypeError("the `dtype` of random integers must be an integer type")
        least, greatest = (0, 1) if kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        start, stop = _bound(first), _bound(end)
        require(start >= least, f"low is out of bounds for {np.dtype(dtype).name}")
        require(start <= stop if is_closed else start < stop, "low >= high")
        last = stop if is_closed else stop - 1
        require(last <= greatest, f"high is out of bounds for {np.dtype(dtype).name}")
        name = "random_bounded_bool_fill" if kind == "b" else f"random_bounded_uint{width}_fill"

        def filled(shape: Any, a: Any, b: Any) -> Any:
            out, offset = np.empty(shape, dtype), _unsigned(a)
            span = _unsigned(b) - offset
            offset = offset << (64 - width) >> (64 - width)
            call_c(name, None, self.source, offset, span, out.size, int(self._masks), out)
            return out

        if not (np.ndim(start) or np.ndim(last)):
            return filled(1, start, last)[0] if size is None else filled(size, start, last)
        if width < 32:  # whose neighbours share a word of random bits
            raise TypeError("in a kernel, arrays of bounds need a `dtype` of 32 or 64 bits")
        return sampled(lambda a, b: filled(1, a, b)[0], dtype, size, start, last)

    def _shuffle(self, x: Any) -> None:
        for i in range(len(x) - 1, 0, -1):
            j = self._count("interval", i)
            x[i], x[j] = x[j].copy(), x[i].copy()

    def _permutation(self, x: Any, axis: Any) -> Any:
        result = np.array(x) if np.ndim(x) else np.arange(x, dtype=self._whole)
        self._shuffle(np.moveaxis(result, axis, 0))
        return result

    def _choice(self, a: Any, size: Any, replace: Any, p: Any, axis: Any, distinct: Any) -> Any:
        """`distinct` fills a vector with different numbers below a count, each as likely."""
        count = np.shape(a)[axis] if np.ndim(a) else int(a)
        places = np.empty(shape_of(size), self._whole)
        line = places.reshape(-1)
        require(count > 0 or not len(line), "a cannot be empty unless no samples are taken")
        if not replace:
            require(len(line) <= count, "cannot take a larger sample than the population")
        if p is not None:
            self._weighted(line, _chances(p, count), replace)
        elif not replace:
            distinct(line, count)
        elif len(line):
            line[:] = self._integers(count, None, len(line), np.int64, False)
        chosen = int(line[0]) if size is None else places
        return np.take(a, chosen, axis) if np.ndim(a) else chosen

    def _weighted(self, out: Any, chances: Any, replace: Any) -> None:
        if not replace:
            require(np.count_nonzero(chances) >= len(out), "fewer non-zero entries in p than size")
        found = 0
        while found < len(out):
            sums = chances.cumsum()
            sums /= sums[-1]
            for _ in range(len(out) - found):
                place = place_in(sums, self._real("standard_uniform"), True)
                if replace or chances[place]:
                    out[found] = place
                    found += 1
                if not replace:
                    chances[place] = 0


def shape_of(size: Any) -> tuple[Any, ...]:
    return () if size is None else tuple(size) if isinstance(size, (tuple, list)) else (size,)


def _bound(value: Any) -> Any:
    """A Python integer stays one, since it may be past int64."""
    if isinstance(value, int):
        return value
    given = np.asarray(value)
    return given.astype(np.uint64 if given.dtype == np.uint64 else np.int64)[()]


def _chances(p: Any, count: Any) -> Any:
    """A copy, once it has been checked."""
    given = np.asarray(p)
    chances = given.astype(float)
    require(chances.ndim == 1 and len(chances) == count, "a and p must have the same size")
    require(chances >= 0, "probabilities must not be negative or NaN")
    slack = math.sqrt(np.finfo(given.dtype).eps) if given.dtype.kind == "f" else _SLACK
    require(abs(chances.sum() - 1) <= slack, "probabilities do not sum to 1")
    return chances
