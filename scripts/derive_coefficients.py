"""Derives the numbers in the elementary functions, and writes the module that holds them.

    python -m scripts.derive_coefficients

Each polynomial is the shortest whose weighted minimax error meets its tolerance. Coefficients
are rounded from the lowest up, and the higher ones are fitted again to make up for each rounding.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import mpmath
import numpy as np

mp = mpmath.MPContext()
mp.prec = 256

OUTPUT = Path(__file__).parent.parent / "src/fmatic/opt/maths/coefficients.py"
PRECISIONS = {32: 24, 64: 53}  # by a float's width
GRID_POINTS = 400
TWO_OVER_PI_BITS = 1280


@dataclass(frozen=True)
class Fit:
    """P(v) is wanted such that `fixed(x) + factor(x) * P(v)` is `function(x)`, where v = x**power.

    The error is relative to `scale`, or else to the function. The tolerance counts in units of
    the greatest relative error of one rounding.
    """

    function: Callable
    fixed: Callable
    factor: Callable
    interval: tuple
    tolerance: float
    power: int = 1
    scale: Callable | None = None


def odd(function, limit, tolerance):
    """x + x³ P(x²)."""
    return Fit(function, lambda x: x, lambda x: x**3, (0, limit), tolerance, 2)


def fits(width):
    # Each reduction rounds its quotient, so the remainder can be a little over half a step.
    half_ln2, eighth_turn = 1.001 * mp.ln2 / 2, 1.01 * mp.pi / 4
    near_zero, mantissas = (-half_ln2, half_ln2), (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
    return {
        "exp": Fit(mp.exp, lambda x: 1 + x, lambda x: x * x, near_zero, 0.25),
        "exp2": Fit(lambda x: 2**x, lambda x: 1, lambda x: x, (-0.5, 0.5), 0.25),
        "expm1": Fit(mp.expm1, lambda x: x, lambda x: x * x, near_zero, 0.25),
        "log1p": Fit(mp.log1p, lambda x: x, lambda x: x * x, mantissas, 0.2),
        # A power multiplies this one's error by a number of up to ten bits.
        "arctanh": Fit(
            mp.atanh, lambda x: x + x**3 / 3, lambda x: x**5, (0, 3 - mp.sqrt(8)), 2**-13, 2
        ),
        "tanh": odd(mp.tanh, half_ln2 / 2, 0.2),
        "sin": odd(mp.sin, eighth_turn, 0.2),
        "cos": Fit(mp.cos, lambda x: 1, lambda x: x * x, (0, eighth_turn), 0.2, 2),
        "tan": odd(mp.tan, eighth_turn, 0.2),
        "arcsin": odd(mp.asin, 0.5, 0.2),
        "arctan": odd(mp.atan, 1, 0.2),
        "erf": Fit(mp.erf, lambda x: x, lambda x: x, (0, 1), 0.2, 2),
        "log_erfc": Fit(
            lambda x: mp.log(mp.erfc(1 + x)),
            lambda x: 0,
            lambda x: 1,
            (0, {32: 3, 64: 5}[width]),
            0.1,
            scale=lambda x: mp.erf(1 + x) / mp.erfc(1 + x),
        ),
        # A first guess, good to ten bits.
        "inverse_cbrt": Fit(
            lambda x: 1 / mp.cbrt(x),
            lambda x: 0,
            lambda x: 1,
            (mp.sqrt(0.125), mp.sqrt(8)),
            2.0 ** (PRECISIONS[width] - 10),
        ),
    }


CONSTANTS = {
    "ln2": +mp.ln2,
    "log2(e)": 1 / mp.ln2,
    "log10(2)": mp.log10(2),
    "log10(e)": 1 / mp.ln10,
    "pi/2": mp.pi / 2,
    "1/3": mp.mpf(1) / 3,
}


def rounded(number, width):
    with mp.workprec(PRECISIONS[width]):
        return float(+number)


def words(number, width):
    """Three floats, each the nearest to what those before it leave of the number."""
    parts = []
    for _ in range(3):
        parts.append(rounded(number - mp.fsum(parts), width))
    return parts


def samples(fit):
    """(v, the ideal P(v), the weight of an error there) at Chebyshev's points."""
    low, high = (mp.mpf(end) ** fit.power for end in fit.interval)
    rows = []
    for k in range(GRID_POINTS):
        v = low + (high - low) * (1 - mp.cospi(mp.mpf(2 * k + 1) / (2 * GRID_POINTS))) / 2
        x = mp.sqrt(v) if fit.power == 2 else v
        weight = abs(fit.factor(x) / (fit.scale or fit.function)(x))
        rows.append((v, (fit.function(x) - fit.fixed(x)) / fit.factor(x), weight))
    return rows


def remez(rows, terms):
    """The minimax coefficients, lowest first, and their error."""
    reference = [(2 * k + 1) * len(rows) // (2 * terms + 2) for k in range(terms + 1)]
    while True:
        chosen = [rows[k] for k in reference]
        system = [
            [v**j for j in range(terms)] + [(-1) ** k / weight]
            for k, (v, _, weight) in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(system, [ideal for _, ideal, _ in chosen])
        errors = [(horner(coefficients, v) - ideal) * weight for v, ideal, weight in rows]
        worst = max(map(abs, errors))
        if worst <= 1.001 * abs(level):
            return coefficients, worst
        reference = alternating_peaks(errors, terms + 1)


def horner(coefficients, v):
    total = 0
    for coefficient in reversed(coefficients):
        total = total * v + coefficient
    return total


def alternating_peaks(errors, wanted):
    """Places where the error peaks with alternating signs, the highest peak among them."""

    def height(k):
        return abs(errors[k])

    places = range(len(errors))
    while True:
        places = [max(run, key=height) for _, run in groupby(places, lambda k: errors[k] > 0)]
        if len(places) <= wanted:
            return places
        # Dropping an inner peak merges its neighbours, and so loses two.
        candidates = places if len(places) > wanted + 1 else (places[0], places[-1])
        places.remove(min(candidates, key=height))


def polynomial(fit, width):
    rows = samples(fit)
    bound = fit.tolerance * 2.0 ** -PRECISIONS[width]
    terms = next(n for n in count(1) if remez(rows, n)[1] <= bound)
    coefficients = []
    for left in range(terms, 0, -1):
        lowest = rounded(remez(rows, left)[0][0], width)
        coefficients.append(lowest)
        rows = [(v, (ideal - lowest) / v, weight * abs(v)) for v, ideal, weight in rows]
    return coefficients


def two_over_pi():
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        return int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS))


def table(name, rows):
    lines = [f"{name}: dict[tuple[str, int], tuple[float, ...]] = {{"]
    for (key, width), numbers in sorted(rows.items()):
        text = " ".join(f"{np.dtype(f'f{width // 8}').type(number)!s}," for number in numbers)
        indent = " " * 8
        wrapped = textwrap.wrap(text, 100, initial_indent=indent, subsequent_indent=indent)
        lines += [f'    ("{key}", {width}): (', *wrapped, "    ),"]
    return "\n".join([*lines, "}  # fmt: skip"])


def module():
    polynomials = {(k, w): polynomial(fit, w) for w in PRECISIONS for k, fit in fits(w).items()}
    constants = {(k, w): words(number, w) for w in PRECISIONS for k, number in CONSTANTS.items()}
    digits = "\n".join(f'    "{line}"' for line in textwrap.wrap(f"{two_over_pi():X}", 80))
    return f'''\
"""Written by scripts/derive_coefficients.py. A key is a name and a float's width in bits."""

# Lowest degree first.
{table("POLYNOMIALS", polynomials)}

# Each is the sum of its words.
{table("CONSTANTS", constants)}

TWO_OVER_PI_BITS = {TWO_OVER_PI_BITS}
TWO_OVER_PI = int(
{digits},
    16,
)
'''


if __name__ == "__main__":
    OUTPUT.write_text(module(), encoding="utf-8")
