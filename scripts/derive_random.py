"""Prints the polynomials of `fmatic/library/random/philox.py`, highest power first."""

import mpmath as mp

mp.mp.dps = 60


def sine(square):
    return mp.sinpi(mp.sqrt(square)) / mp.sqrt(square)


def arctanh(square):
    return -4 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


def main():
    reach = (3 - 2 * mp.sqrt(2)) ** 2  # of t**2, for a mantissa between the roots of 1/2 and 2
    fits = {"_SINE": (sine, 0.25, {4: 5, 8: 8}), "_ARCTANH": (arctanh, reach, {4: 3, 8: 7})}
    for name, (function, end, counts) in fits.items():
        for size, count in counts.items():
            coefficients, error = mp.chebyfit(function, [0, end], count, error=True)
            print(
                f"{name}[{size}] = {tuple(map(float, coefficients))}  # off by {float(error):.1e}"
            )


if __name__ == "__main__":
    main()
