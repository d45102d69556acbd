"""Finds a library's Numba functions, and their arguments, by watching it work under Numba.

Every function of the library that Python calls is kept, with a copy of the last of the largest
arguments that it was given. Those that only compiled code calls are part of their callers.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import CodeType, FunctionType
from unittest.mock import patch

import numpy as np


@dataclass(frozen=True)
class Decorated:
    function: FunctionType
    decorator: str
    args: tuple
    options: dict

    @property
    def name(self):
        modules = self.function.__module__.split(".")
        return ".".join(dict.fromkeys([modules[0], modules[-1]])) + f".{self.function.__name__}"

    def under(self, compiler):
        """The function as `numba` or `fmatic.numba` decorates it, with nothing compiled before."""
        options = {**self.options, "cache": False}
        return getattr(compiler, self.decorator)(*self.args, **options)(self.function)


@dataclass(frozen=True)
class Sample:
    decorated: Decorated
    compiled: Callable  # by Numba
    args: tuple
    kwargs: dict


def leaves(value):
    """Whatever is in nested tuples, lists and dictionaries."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def arrays_in(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, np.ndarray)]


def copied(whole):
    """An array that is passed twice is one array in the copy too."""
    copies = {id(array): array.copy("K") for array in arrays_in(whole)}

    def copy(value):
        if isinstance(value, dict):
            return {key: copy(item) for key, item in value.items()}
        if isinstance(value, (tuple, list)):
            return getattr(value, "_make", type(value))([copy(item) for item in value])
        return copies.get(id(value), value)

    return copy(whole)


class Recorder:
    """It has to see a library being imported."""

    def __init__(self):
        self.samples: dict[CodeType, Sample] = {}
        self.decorated: dict[Callable, Decorated] = {}  # by what the decorator gave

    def named(self):
        """Functions that share a name get numbers."""
        named = {}
        for sample in self.samples.values():
            names = (sample.decorated.name + f"-{n}" * (n > 1) for n in count(1))
            named[next(name for name in names if name not in named)] = sample
        return named

    def record(self, library, workloads):
        if library in sys.modules:
            raise RuntimeError(f"{library} was imported before it could be watched")
        with self._watching(library), warnings.catch_warnings(action="ignore"):
            for workload in workloads:
                workload(np.random.default_rng(0))

    @contextmanager
    def _watching(self, library):
        import numba
        from numba.core.registry import CPUDispatcher
        from numba.np.ufunc.dufunc import DUFunc

        with ExitStack() as stack:
            for name in ("jit", "njit", "vectorize", "guvectorize"):
                decorator = self._decorator(library, name, getattr(numba, name))
                stack.enter_context(patch.object(numba, name, decorator))
            for kind in (CPUDispatcher, DUFunc):
                stack.enter_context(patch.object(kind, "__call__", self._noting(kind.__call__)))
            yield

    def _decorator(self, library, name, original):
        def decorator(*args, **options):
            if args and isinstance(args[0], FunctionType):
                return decorator(*args[1:], **options)(args[0])

            def decorate(function):
                made = original(*args, **options)(function)
                if function.__module__.partition(".")[0] != library:
                    return made
                self.decorated[made] = Decorated(function, name, args, options)
                if name == "guvectorize":  # which may give a `np.ufunc`, whose class is closed
                    return partial(self._noting(type(made).__call__), made)
                return made

            return decorate

        return decorator

    def _noting(self, call):
        def size(*values):
            return sum(array.nbytes for array in arrays_in(values))

        def noting(function, /, *args, **kwargs):
            decorated, sample = self.decorated.get(function), None
            known = decorated and self.samples.get(decorated.function.__code__)
            if decorated and (not known or size(args, kwargs) >= size(known.args, known.kwargs)):
                sample = Sample(decorated, function, *copied((args, kwargs)))
            result = call(function, *args, **kwargs)
            if sample:  # only now, since Numba may refuse the call
                self.samples[decorated.function.__code__] = sample
            return result

        return noting
