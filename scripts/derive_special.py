"""Prints the polynomials of `fmatic/library/special.py`, highest power first."""

import mpmath as mp

from fmatic.library.special import ERFC_CENTRE, ERFC_REACH

mp.mp.dps = 60


def scaled_erfc(t):
    x = ERFC_CENTRE * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def log_gamma_slope(t):
    return mp.loggamma(2 + t) / t if abs(t) > 1e-30 else 1 - mp.euler


def main():
    end = mp.mpf(ERFC_REACH - ERFC_CENTRE) / (ERFC_REACH + ERFC_CENTRE)
    fits = {"_ERFC": (scaled_erfc, [-1, end], 23), "_LOG_GAMMA": (log_gamma_slope, [-0.5, 0.5], 19)}
    for name, (function, span, count) in fits.items():
        coefficients, error = mp.chebyfit(function, span, count, error=True)
        print(f"{name} = {tuple(map(float, coefficients))}  # off by {float(error):.1e}")


if __name__ == "__main__":
    main()
