"""One recorded call under both compilers: their answers, and the time of a later call."""

import inspect
import time

import numpy as np

from benchmarks.libraries.recording import arrays_in, copied, leaves
from fmatic.cli.timing import repeater


def outcome(function, sample):
    """What the call returns, and its arguments afterwards."""
    args, kwargs = copied((sample.args, sample.kwargs))
    result = function(*args, **kwargs)
    return list(result) if hasattr(result, "__next__") else result, arrays_in((args, kwargs))


def difference(ours, theirs):
    """In words, or None. The tolerance is that of the narrowest floats that the call has."""
    ours, theirs = ([x for x in leaves(side) if x is not None] for side in (ours, theirs))
    if len(ours) != len(theirs):
        return f"{len(ours)} values for {len(theirs)}"
    is_single = any(array.dtype in (np.float32, np.complex64) for array in arrays_in(theirs))
    for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if _type(a) != _type(b):
            return f"value {place} is {_type(a)} for {_type(b)}"
        a, b = np.asarray(a), np.asarray(b)
        is_same = np.asarray(a == b)
        if b.dtype.kind in "fc":
            largest = np.abs(b[np.isfinite(b)]).max(initial=0)
            is_same = np.isclose(a, b, 0, (1e-3 if is_single else 1e-7) * largest, equal_nan=True)
        if not np.all(is_same):
            return f"value {place} has {a[~is_same][0]} for {b[~is_same][0]}"
    return None


def _type(value):
    is_array = isinstance(value, np.ndarray)
    return f"{value.dtype}{list(value.shape)}" if is_array else type(value).__name__


def repeating(function, sample):
    """A function that changes its arguments gets them back before each call, outside the timing."""
    args, kwargs = copied((sample.args, sample.kwargs))
    function(*args, **kwargs)
    pairs = zip(arrays_in((args, kwargs)), arrays_in((sample.args, sample.kwargs)), strict=True)
    changed = [(now, then) for now, then in pairs if now.tobytes() != then.tobytes()]
    plain = repeater(function, *args, **kwargs)

    def once():
        for now, then in changed:
            now[...] = then
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if hasattr(result, "__next__"):
            list(result)
        return time.perf_counter() - start

    is_generator = inspect.isgeneratorfunction(sample.decorated.function)
    return (lambda count: sum(once() for _ in range(count))) if changed or is_generator else plain
