"""Holds a kernel to its definition: what the undecorated function returns, writes and raises."""

import builtins
import os

import numpy as np

import fmatic as fm
from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.program import Output
from fmatic.frontends.python.values.kinds import regrouped
from fmatic.ir.interpret import CheckFailed
from fmatic.ir.verify import verify
from tests.harness.running import run_program


def interpreted(kernel, *args):
    """Runs the front end's IR as it stands, which tells its faults from those of later stages."""
    run = kernel.for_types(args, {})
    translation = run.routine.translation
    program = translation.program
    verify(program.module)
    values = [operand.value for operand in run.operands]
    try:
        answer = run_program(program, None, *values)
    except CheckFailed as failure:
        kind = translation.errors.get(failure.site.error) or getattr(builtins, failure.site.error)
        raise kind(failure.site.message) from None
    results = program.signature.results
    answers = [answer] if len(results) == 1 else answer or ()
    values += [x.item() if r.weak else x for x, r in zip(answers, results, strict=True)]
    return _mapped(translation.result, lambda x: values[x.index] if type(x) is Output else x)


def _mapped(tree, function):
    if isinstance(tree, (tuple, list)):
        return regrouped(type(tree), [_mapped(item, function) for item in tree])
    return function(tree)


def _outcome(function, args):
    copies = _mapped(args, lambda x: x.copy("K") if isinstance(x, np.ndarray) else x)
    try:
        with np.errstate(all="ignore"):
            return function(*copies), copies
    except fm.CompileError:
        raise
    except (ArithmeticError, AssertionError, IndexError, NameError, ValueError) as error:
        return type(error), copies


def assert_same(actual, expected, ulps=0, types=True):
    """`ulps` is measured at the size of the largest element. With 0, all bits but a NaN's agree."""
    if isinstance(expected, (tuple, list)):
        assert type(actual) is type(expected) and len(actual) == len(expected), (actual, expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, ulps, types)
    elif isinstance(expected, (np.ndarray, np.generic, int, float, complex)):
        assert not types or type(actual) is type(expected), (type(actual), type(expected))
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape and (not types or actual.dtype == expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
            return
        wide = [x.astype(complex) for x in (actual, expected)]
        eps = 2.0**-7 if expected.dtype.name == "bfloat16" else float(np.finfo(expected.dtype).eps)
        size = np.abs(wide[1][np.isfinite(wide[1])]).max(initial=0)
        for part in (np.real, np.imag):
            got, wanted = map(part, wide)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=ulps * eps * size)
            assert ulps or (np.signbit(got) == np.signbit(wanted))[wanted == 0].all(), (got, wanted)
    else:
        assert actual == expected


def check(function, *args, ulps=0, types=True, raises=None, interpret=False, **options):
    """Compares results, the arguments afterwards and any exception, which must be `raises`."""
    kernel = function if isinstance(function, Kernel) else fm.kernel(function, **options)
    expected = _outcome(kernel.reference, args)
    assert raises is ... or (expected[0] if type(expected[0]) is type else None) is raises
    if interpret or os.environ.get("FMATIC_TEST_INTERPRET"):
        actual = _outcome(lambda *copies: interpreted(kernel, *copies), args)
    else:
        actual = _outcome(kernel, args)
    assert_same(actual, expected, ulps, types)
    return actual[0]


def sample(*shape, dtype="f8", seed=0):
    """Floats between -2 and 2, or integers from 1 to 9; the same for the same arguments."""
    random = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return random.integers(kind != "b", 2 if kind == "b" else 10, shape).astype(dtype)
    real, imag = random.uniform(-2, 2, (2, *shape))
    return np.asarray(real + 1j * imag if kind == "c" else real).astype(dtype)
