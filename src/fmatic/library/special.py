"""The gamma and error functions of `math` and `scipy.special`, computed in double precision.

`scripts/derive_special.py` gives the polynomials.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.primitives import derivative_order, steered

ERFC_CENTRE = 3.75  # the x that maps to the middle of the polynomial's range
ERFC_REACH = 28.0  # past which erfc is 0
_STIRLING_FROM = 10.0
_TINY = 1e-20  # below which gamma(x) is 1 / x
_GAMMA_REACH = 200.0  # past which gamma overflows, and its reflection is 0

# (1 + 2x) exp(x**2) erfc(x), in t = (x - centre) / (x + centre).
_ERFC = (
    -2.4108215365422332e-09, -8.782125734803521e-10, 3.285083556233316e-08, 1.5996335215573707e-08,
    -2.5261465267715506e-07, -4.815839621672849e-08, 1.7481190468391965e-06,
    -9.801666755858578e-07, -1.1442990926805438e-05, 2.2387259638230133e-05,
    5.1648913469599865e-05, -0.00029015496529570924, 0.00029371366631088616, 0.001755626017152004,
    -0.009746579553431873, 0.028362277400457724, -0.05869339859030941, 0.09230432116153116,
    -0.10880393014171236, 0.08227673849011204, 0.003585415485463779, -0.1402405985855467,
    1.2375126308378275,
)  # fmt: skip
# log(gamma(2 + t)) / t, for t between -0.5 and 0.5.
_LOG_GAMMA = (
    -1.3219945666117874e-07, 2.78740805211359e-07, -4.3252393445604814e-07, 9.200527894968101e-07,
    -2.0439048107029907e-06, 4.38470440459836e-06, -9.438715099211532e-06, 2.0505590755833454e-05,
    -4.49263133791557e-05, 9.945767355819498e-05, -0.00022315475400520507, 0.0005096695154115458,
    -0.0011927539118428156, 0.002890510331034267, -0.0073855510286719986, 0.02058080842778038,
    -0.0673523010531981, 0.32246703342411326, 0.42278433509846713,
)  # fmt: skip
_STIRLING = (
    -3617 / 122400,
    1 / 156,
    -691 / 360360,
    1 / 1188,
    -1 / 1680,
    1 / 1260,
    -1 / 360,
    1 / 12,
)


def _polynomial(coefficients: Any, t: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * t + coefficient
    return total


def erfc(x: Any, /) -> Any:
    value = _real(x)
    size = ERFC_REACH if abs(value) > ERFC_REACH else abs(value)
    scaled = _polynomial(_ERFC, (size - ERFC_CENTRE) / (size + ERFC_CENTRE)) / (1 + 2 * size)
    # The square of the head is exact, where an error in the whole square would grow 800-fold.
    head = float(np.float32(size))
    rest = (head - size) * (head + size)
    scaled += scaled * rest * _polynomial((1 / 24, 1 / 6, 1 / 2, 1.0), rest)
    tail = math.exp(-head * head) * scaled
    result = 2 - tail if value < 0 else tail
    return steered(result, -math.erf(value)) if derivative_order() else result


def _real(x: Any) -> Any:
    if np.ndim(x) or np.asarray(x).dtype.kind == "c":
        raise TypeError("a real number is needed here")
    return float(x)


def _sin_pi(x: Any) -> Any:
    """sin(pi * x), with no error from a large x."""
    whole = float(np.rint(x))
    sine = math.sin(math.pi * (x - whole))
    return sine if whole * 0.5 == np.floor(whole * 0.5) else -sine


def _stirling_rest(x: Any) -> Any:
    return _polynomial(_STIRLING, 1 / (x * x)) / x


def _near_two(x: Any) -> tuple[Any, Any, Any]:
    """For a small positive x, the logarithm and two factors: gamma(x) = exp(log) * over / under."""
    whole = float(np.rint(x))
    t, over = x - whole, 1.0
    for step in tuple(range(2, int(_STIRLING_FROM))):
        over *= t + step if step < whole else 1.0
    under = 1.0 if whole > 1 else x if whole == 1 else x * (1 + x)
    return t * _polynomial(_LOG_GAMMA, t), over, under


def lgamma(x: Any, /) -> Any:
    value = _real(x)
    size = abs(value)
    if size < _STIRLING_FROM:
        log, over, under = _near_two(size)
        log += math.log(over) if size > 2 else -math.log(under)
    else:
        log = (size - 0.5) * (math.log(size) - 1) + (
            0.5 * math.log(math.tau) - 0.5 + _stirling_rest(size)
        )
    if value <= -_TINY:
        log = math.log(math.pi / abs(size * _sin_pi(size))) - log
    return math.inf if size == math.inf or (value <= 0 and value == np.rint(value)) else log


def gamma(x: Any, /) -> Any:
    value = _real(x)
    size = _GAMMA_REACH if abs(value) > _GAMMA_REACH else abs(value)
    # Two factors, so that the reflection can be subnormal where their product overflows.
    if size < _STIRLING_FROM or (0 < value <= 23 and value == np.rint(value)):
        first, second = _small_gamma(size), 1.0
    else:
        second = math.pow(size, 0.5 * size - 0.25)
        first = second * math.exp(-size) * (math.sqrt(math.tau) * math.exp(_stirling_rest(size)))
    if value > -_TINY:
        return math.copysign(first * second, value)
    if value == np.rint(value):
        return math.nan
    return math.pi / _sin_pi(value) / (size * first) / second


def _small_gamma(x: Any) -> Any:
    """Also of a whole number whose factorial a float holds, which comes out exact."""
    log, over, under = _near_two(x)
    for step in range(int(_STIRLING_FROM), int(x)):
        over *= step + (x - int(x))  # the second term is 0, and has the derivative
    return math.exp(log) * over / under


def _each(function: Any, x: Any) -> Any:
    """As a ufunc of SciPy's, which has loops for float32 and float64."""
    values = np.asarray(x)
    result = np.empty_like(values, np.float32 if values.dtype == np.float32 else np.float64)
    for index in np.ndindex(values.shape):
        result[index] = function(values[index])
    return result[()]


def scipy_erfc(x: Any, /) -> Any:
    return _each(erfc, x)


def scipy_gamma(x: Any, /) -> Any:
    return _each(gamma, x)


def scipy_gammaln(x: Any, /) -> Any:
    return _each(lambda value: value if np.isinf(value) else lgamma(value), x)


def scipy_ndtr(x: Any, /) -> Any:
    return _each(lambda value: 0.5 * erfc(-_real(value) * math.sqrt(0.5)), x)


def scipy_expit(x: Any, /) -> Any:
    values = np.asarray(x)
    if values.dtype.kind == "c":
        raise TypeError("`expit` takes real numbers")
    real = values.astype(np.float32 if values.dtype == np.float32 else float)
    if not derivative_order():
        return 1 / (1 + np.exp(-real))
    small = np.exp(np.where(real > 0, -real, real))  # which cannot overflow
    return steered(1 / (1 + np.exp(-real)), np.where(real > 0, -small, small) / (1 + small))
