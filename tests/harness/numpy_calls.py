"""Runs one line of NumPy code as a kernel and as Python, on edge values, and compares all that a
caller can see: values, types, layouts, what shares memory with what, and exceptions.

The line names its arguments by the letters of `SHAPES` and `OTHERS`.
"""

import ast
import itertools
import re
import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np

import fmatic as fm
from tests.harness.random_kernels import from_text

DTYPES = [
    *map(np.dtype, ["f8", "f4", "f2", ml_dtypes.bfloat16, "c16", "c8", "?"]),
    *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)),
]

# Each array's shape with extents that are compiled in, and with extents that are not.
SHAPES = {
    "v": [(6,), (102,)],
    "w": [(6,), (102,)],
    "r": [(4,), (100,)],
    "m": [(3, 4), (98, 100)],
    "n": [(3, 4), (98, 100)],
    "q": [(4, 4), (100, 100)],
    "t": [(2, 3, 4), (2, 98, 100)],
    "z": [(), ()],
    "void": [(0, 3), (0, 100)],
}
FORMULA_ULPS = 16
_DOUBTS = re.compile(
    "may be a view|may or may not be|on only some of the paths|not known when compiling"
    "|1 only at run time|on one path and"
)
PAIRS = "xy"  # two vectors in which every value meets every other
SCALARS = "su"
OTHERS = {"i": np.array([2, 0, -1, 2]), "k": 2, "big": 300, "low": -1, "h": 0.75}


def _spaced(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def _rotated(array):
    return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)


LAYOUTS = {
    "C": np.array,
    "F": lambda array: array.copy("F"),
    "rotated": _rotated,
    "spaced": _spaced,
    "cropped": lambda array: np.concatenate([array, array], -1)[..., : array.shape[-1]],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "F spaced": lambda array: _spaced(array.T).T,
}


class Line(NamedTuple):
    """Statements, the last of which gives the answer."""

    text: str
    ulps: float = 0  # of each element, or with `sums` of the largest; 0 compares bits
    sums: bool = False  # the order of rounding is open, so no value is near overflow
    plain: str = ""  # the kinds of dtype that get only small positive values
    inexact: str = ""  # those for which formulas differ, by up to `FORMULA_ULPS`
    refused: str = ""  # the kinds of dtype that kernels do not take here
    skipped: str = ""  # and those for which NumPy has no dependable answer
    any_zero: bool = False  # either zero may stand for the other
    any_order: bool = False  # the result's axes may lie in another order than NumPy's


def kind_of(dtype):
    """NumPy's letter, with "V" for bfloat16."""
    return np.dtype(dtype).kind


def edge_values(dtype, tame=False):
    kind = kind_of(dtype)
    if kind == "b":
        return np.array([False, True])
    if kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = [100] if tame else [low, low + 1, high - 1, high, high // 2 + 1, 63, 64]
        return np.array([0, 1, 2, 3, 7, 8, *ends, *([-1, -2, -7] if low else [])], dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0.0, -0.0, 1, -1, 0.5, -1.5, 2.5, 3, np.inf, -np.inf, np.nan]
    if not tame:
        values += [info.max, -info.max, info.tiny, info.smallest_subnormal, 1 + info.eps, 0.1, 99.7]
    if kind != "c":
        return np.array(values, float).astype(dtype)
    finite = [0.0, -1.5, 2.5, 0.5, 1]
    return np.array([*itertools.starmap(complex, itertools.product(finite, finite)), np.nan], dtype)


def _plain_values(dtype):
    values = np.array([1, 2.5, 0, 3, 0.5, 4, 1.25, 2])
    return (values + 1j * values[::-1] if kind_of(dtype) == "c" else values).astype(dtype)


def _arguments(names, values, layout, is_large):
    found = {}
    for name in names:
        source = np.random.default_rng(list(name.encode()))
        if name in OTHERS:
            found[name] = np.copy(OTHERS[name]) if name == "i" else OTHERS[name]
        elif name in SCALARS:
            found[name] = source.choice(values)
        elif name in PAIRS:
            found[name] = (np.repeat, np.tile)[PAIRS.index(name)](np.resize(values, 26), 26)
        else:
            array = np.asarray(source.choice(values, SHAPES[name][is_large]))
            found[name] = LAYOUTS[layout](array) if array.size > 1 else array
    return list(found.values())


def function_of(text):
    """The function, and the names of its parameters."""
    known = [*SHAPES, *PAIRS, *SCALARS, *OTHERS]
    used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    names, (*statements, last) = [name for name in known if name in used], text.split("; ")
    lines = [f"def f({', '.join(names)}):", *statements, f"return {last}"]
    return from_text("\n    ".join(lines) + "\n", f"<{text}>"), names


def check_line(line, dtype, layout="C", is_large=False):
    """Gives whether the kernel ran. It may be refused only as the line says."""
    function, names = function_of(line.text)
    kernel, kind = fm.kernel(function), kind_of(dtype)
    line = line._replace(ulps=FORMULA_ULPS) if kind in line.inexact else line
    samples = [_plain_values(dtype)]
    samples += [] if kind in line.plain else [edge_values(dtype, line.sums and kind in "fcV")]
    for values in samples * (kind not in line.skipped):
        given, ours = (_arguments(names, values, layout, is_large) for _ in range(2))
        expected, found = _answer(function, given), _answer(kernel, ours)
        if isinstance(expected, Exception):
            assert isinstance(found, _public(type(expected))) or _is_refusal(found, expected), (
                found,
                expected,
            )
        elif isinstance(found, fm.CompileError) and kind in line.refused:
            return False
        elif isinstance(found, Exception):
            raise found
        else:
            _assert_same_values([found, ours], [expected, given], line)
            assert_same_memory([found, ours], [expected, given], line.any_order)
    return True


def check_views(text, arguments, variants=(0, 1, 2, 3, 0)):
    """Of a random kernel of views. Gives how many of the calls ran, and were not refused."""
    function = from_text(text)
    kernel, count = fm.kernel(function), 0
    for variant in variants:
        given, ours = arguments(variant), arguments(variant)
        expected, found = _answer(function, given), _answer(kernel, ours)
        if isinstance(found, Exception) and _DOUBTS.search(str(found)):
            continue
        if isinstance(expected, Exception):
            assert isinstance(found, (type(expected), fm.CompileError)), (variant, found, expected)
        elif isinstance(found, Exception):
            raise found
        else:
            _assert_same_values([found, ours], [expected, given], Line(text, any_zero=True))
            assert_same_memory([found, ours], [expected, given], any_order=True)
            count += 1
    return count


def _public(kind):
    """The first of its classes that is not private to NumPy."""
    return next(base for base in kind.__mro__ if not base.__module__.startswith("numpy._"))


def _is_refusal(found, expected):
    """Of a mistake in types, which no program would catch."""
    is_mistake = isinstance(expected, (TypeError, AttributeError)) or isinstance(found, TypeError)
    return isinstance(found, fm.CompileError) and is_mistake


def _answer(function, arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except (
            fm.CompileError,
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            return error


def _assert_same_values(found, expected, line):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(found, expected, strict=True):
            _assert_same_values(*pair, line)
        return
    if not isinstance(expected, (np.ndarray, np.generic, float, complex)):
        assert found == expected
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if kind_of(expected.dtype) in "biu":
        np.testing.assert_array_equal(found, expected)
        return
    info = ml_dtypes.finfo(expected.dtype)
    with np.errstate(all="ignore"):
        found, expected = found.astype(complex), expected.astype(complex)
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        size = max(size.max(initial=0), 1) if line.sums else size
        allowed = line.ulps * (size * float(info.eps) + float(info.smallest_subnormal))
        is_same = np.isnan(found) & np.isnan(expected)
        is_same |= (found == expected) | (np.abs(found - expected) <= allowed)
    if not (line.any_zero or line.ulps):
        is_same &= (expected != 0) | (np.signbit(found.real) == np.signbit(expected.real))
    assert is_same.all(), (np.argwhere(~is_same)[:5], found[~is_same][:5], expected[~is_same][:5])


def arrays_in(tree):
    if isinstance(tree, (tuple, list)):
        return [array for item in tree for array in arrays_in(item)]
    return [tree] if isinstance(tree, np.ndarray) else []


def assert_same_memory(found, expected, any_order=False):
    """Of two trees of arrays: the same ones share memory, can be written, and lie in each order."""
    found, expected = arrays_in(found), arrays_in(expected)
    for a, b in itertools.combinations(range(len(expected)), 2):
        shares = [np.shares_memory(x[a], x[b]) for x in (found, expected)]
        assert shares[0] == shares[1], f"arrays {a} and {b} share memory: {shares}"
        if shares[0]:
            places = [(x[a].ctypes.data - x[b].ctypes.data) for x in (found, expected)]
            assert any_order or places[0] == places[1], f"arrays {a} and {b} lie apart by {places}"
    for ours, theirs in zip(found, expected, strict=True):
        assert not theirs.size or ours.flags.writeable == theirs.flags.writeable
        assert any_order or _order(ours) == _order(theirs), (ours.strides, theirs.strides)


def _order(array):
    long = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.size]
    return sorted(long, key=lambda axis: -abs(array.strides[axis]))
