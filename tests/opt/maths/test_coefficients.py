"""The committed numbers are the ones that the script derives."""

import numpy as np
import pytest

from fmatic.opt.maths import coefficients
from scripts import derive_coefficients as derive


def as_floats(numbers, width):
    return np.array(numbers, f"f{width // 8}").tolist()


@pytest.mark.parametrize(("name", "width"), [("exp", 32), ("arcsin", 32), ("sin", 64)])
def test_polynomials(name, width):
    derived = derive.polynomial(derive.fits(width)[name], width)
    assert as_floats(coefficients.POLYNOMIALS[name, width], width) == derived


def test_constants():
    for (name, width), words in coefficients.CONSTANTS.items():
        assert as_floats(words, width) == derive.words(derive.CONSTANTS[name], width)
    assert derive.two_over_pi() == coefficients.TWO_OVER_PI
