"""Every NumPy function and array method that kernels have, beside the real one.

Each line of `lines.py` runs with one dtype and layout. FMATIC_TEST_EVERY_CASE runs them all.
"""

import ast
import inspect
import os
from collections import defaultdict
from functools import partial

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.python.numpy import table
from fmatic.frontends.python.numpy.written import Written
from tests.frontends.python.numpy.lines import LINES
from tests.harness.numpy_calls import DTYPES, LAYOUTS, SHAPES, Line, check_line, function_of


def _cases(number, line):
    names = set(function_of(line.text)[1])
    layouts = [*LAYOUTS] if names & SHAPES.keys() else ["C"]
    if not os.environ.get("FMATIC_TEST_EVERY_CASE"):
        return [(DTYPES[number % len(DTYPES)], layouts[number % len(layouts)], number % 5 == 0)]
    cases = [(dtype, layouts[(number + n) % len(layouts)], False) for n, dtype in enumerate(DTYPES)]
    sized = [(DTYPES[0], layout, is_large) for layout in layouts for is_large in (False, True)]
    return cases + sized * (len(layouts) > 1)


@pytest.mark.parametrize(
    ("number", "line"), list(enumerate(LINES)), ids=lambda x: getattr(x, "text", "")
)
def test_matches_numpy(number, line):
    for case in _cases(number, line):
        print(*case)
        check_line(line, *case)


@pytest.mark.parametrize("count", [2050, 65_520, 100_000])
def test_counts_beyond_float16(count):
    x = np.resize(np.float16([0, 1]), count)
    kernel = fm.kernel(lambda x: (x.mean(), x.var(), x.std(), x[None].std(1)[0], np.nanstd(x)))
    assert kernel(x) == (0.5, 0.25, 0.5, 0.5, 0.5)


def _called(call):
    """The implementation behind a call in a line, and how many arguments it gets unseen."""
    text = ast.unparse(call.func)
    if not text.startswith("np.") or "(" in text:
        return table.METHODS.get(getattr(call.func, "attr", None)), 2
    function = eval(text, {"np": np})
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return table.UFUNC_METHODS[function.__name__], 2
    return table.FUNCTIONS.get(function), 1


def _parameters(function):
    """The first is the emitter."""
    if isinstance(function, Written):
        return ["e", *inspect.signature(function.function).parameters]
    return inspect.signature(function).parameters


def _general(function):
    """All ufuncs share their keywords."""
    return (
        function.func
        if isinstance(function, partial) and function.func is table.universal
        else function
    )


def test_every_function_and_keyword_has_a_line():
    seen, given, attributes = set(), defaultdict(set), set()
    for node in (node for line in LINES for node in ast.walk(ast.parse(line.text))):
        attributes.add(getattr(node, "attr", None))
        function, unseen = _called(node) if isinstance(node, ast.Call) else (None, 0)
        if function:
            seen.add(function)
            names = list(_parameters(function))[: unseen + len(node.args)]
            given[_general(function)].update(names, (keyword.arg for keyword in node.keywords))
    assert not table.ATTRIBUTES.keys() - attributes
    for name, function in {**table.FUNCTIONS, **table.METHODS, **table.UFUNC_METHODS}.items():
        if getattr(name, "__module__", "").startswith(("fmatic", "math")):
            continue
        assert function in seen, f"no line calls {name}"
        missing = {*_parameters(function)} - given[_general(function)]
        assert not missing, f"no line gives {name} its {missing}"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("m + 0", "m + 1"),
        ("m.copy()", "m[:]"),
        ("m[1:]", "m[1:].copy()"),
        ("m.copy('F')", "m.copy()"),
        ("m.astype(np.float32)", "m.copy()"),
        ("m[:]", "np.broadcast_to(m, m.shape)"),
        ("m[0, 0]", "m[0, 9]"),
    ],
)
def test_a_difference_is_noticed(monkeypatch, ours, theirs):
    wrong = fm.kernel(function_of(ours)[0])
    monkeypatch.setattr(fm, "kernel", lambda function: wrong)
    with pytest.raises(AssertionError):
        check_line(Line(theirs), DTYPES[0])
