"""Makes fmatic take any target for the host, so that the public interface is tested on each.

Small problems stand in for large ones: a machine may have tiny caches, and split any loop among
threads. It may also give each nest a random legal schedule.
"""

import ctypes
import dataclasses
import mmap
import random
import traceback
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import fmatic as fm
from fmatic import targets
from fmatic.api.einsum.dropins import EinsumConvention, Product
from fmatic.opt.lowering import polls
from fmatic.runtime.entry import dispatch, native
from fmatic.runtime.jit import specialisation
from fmatic.runtime.jit.frame import THUNK
from fmatic.runtime.platform import host
from fmatic.runtime.platform.cpuid import Processor
from tests.harness import cuda
from tests.harness.guarded import SIDES, guarded, guarded_bytes, relocated
from tests.harness.passes import with_options
from tests.harness.running import EMULATORS, X86_TARGETS
from tests.harness.schedules import RandomSteps

_USERS_ERRORS = (ArithmeticError, IndexError, fm.Trap)


class HandedOver(Exception):
    """fmatic left the call to a GPU's array library, of which there is only a stand-in."""


def _hand_over(*args, **kwargs):
    raise HandedOver


@dataclasses.dataclass
class Machine:
    name: str
    side: str = "end"
    tiny_caches: bool = False
    general: bool = False  # whether even a tiny call's batch length is a run-time value
    threaded: bool = False
    schedule: RandomSteps | str = ""
    far: int = 0  # the seed of `spread`

    @classmethod
    def random(cls, seed, reach):
        """`reach` is "host", "cpus", "gpus" or "all"."""
        source = random.Random(f"machine {seed}")
        names = [n for n in targets.CPUS if X86_TARGETS or n in targets.arm.MODELS]
        here = [name for name in names if host.can_run(targets.lookup(name))]
        if reach == "gpus" or (reach == "all" and source.random() < 0.12):
            return cls(source.choice(targets.GPUS))
        name = source.choice(here if reach == "host" or source.random() < 0.2 else names)
        return cls(
            name,
            side=source.choice(SIDES),
            tiny_caches=source.random() < 0.4,
            general=source.random() < 0.6,
            threaded=source.random() < 0.3 and name in here,
            schedule=RandomSteps(seed) if source.random() < 0.35 else "",
            far=(source.random() < 0.1) * (seed + 1),
        )

    def __post_init__(self):
        self.is_gpu = self.name in targets.GPUS
        self.target = (
            _with_tiny_caches(self.name) if self.tiny_caches else targets.lookup(self.name)
        )
        self.is_native = not self.is_gpu and host.can_run(self.target)
        self.runs = 0  # of generated code
        self._reach = []

    @property
    def means(self):
        """What runs the code."""
        return "native" if self.is_native else self.target.architecture

    @contextmanager
    def installed(self):
        with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
            if self.is_gpu:
                self._driver = cuda.Driver([divmod(int(self.name[3:]), 10)])
                self._cupy = stack.enter_context(cuda.simulated(patch, self._driver))["cupy"]
                self._cupy.einsum = _hand_over
            else:
                self._pose_as_host(patch)
                stack.enter_context(with_options(schedule=self.schedule))
                stack.callback(host.host_target.cache_clear)
            yield self

    def _pose_as_host(self, patch):
        _start_runtime()
        posed = Processor(self.target.architecture, self.target.cpu.features)
        patch.setattr(host, "processor", lambda: posed)
        patch.setattr(targets, "lookup", lambda name: self.target)
        patch.setenv("FMATIC_TARGET", self.name)
        host.host_target.cache_clear()
        patch.setattr(specialisation, "THREADED_WORK", 0 if self.threaded else 1 << 62)
        if self.tiny_caches or self.threaded:  # so that loops run in many strips, and poll
            patch.setattr(polls, "FUEL", 200)
            patch.setattr(polls, "_FEW", 1)
        if self.general:
            patch.setattr(dispatch, "_TINY_BYTES", 0)
        allocate, run = specialisation._allocate, specialisation.Specialisation.run

        def allocate_guarded(type, sizes):
            result = guarded(allocate(type, sizes), self.side)
            if result.size:
                low, high = byte_bounds(result)
                ctypes.memset(low, 0xFF, high - low)  # a NaN, wherever nothing is written
            self._reach.append(result)
            return result

        def run_noted(code, given, sizes):
            self.runs += 1
            self._reach = [x for x in given if isinstance(x, np.ndarray)]
            return run(code, given, sizes)

        patch.setattr(specialisation, "_allocate", allocate_guarded)
        patch.setattr(specialisation.Specialisation, "run", run_noted)
        if not self.is_native:
            patch.setattr(native, "native", lambda: None)
            self._emulate_variants(patch)

    def _emulate_variants(self, patch):
        emulator = import_module(EMULATORS[self.target.architecture])

        class Unloaded:
            def __init__(self, code, resolve):
                self.address = lambda name: code

        def thunk(code, frame, status):
            ranges = [bounds for x in self._reach if x.size for bounds in _stretches(x)]
            ranges.append((frame, frame + mmap.PAGESIZE))
            emulator.call(code, THUNK, [(False, frame), (False, status)], ranges)

        patch.setattr(specialisation, "Executable", Unloaded)
        patch.setattr(specialisation, "_Thunk", lambda code: partial(thunk, code))

    @staticmethod
    def einsum(subscripts):
        """`fm.einsum` as it is in a new process."""
        return partial(Product(EinsumConvention(), ""), subscripts)

    def spread(self, arrays):
        """On some machines, copies with a huge stride, at which 32-bit offsets would wrap."""
        source = random.Random(self.far)

        def spread(x):
            axes = [axis for axis, extent in enumerate(np.shape(x)) if 1 < extent <= 70]
            if not axes or not x.size or not x.flags.writeable or source.random() < 0.3:
                return x
            strides, step = list(x.strides), (1 << source.randint(26, 33)) + source.choice([0, 64])
            axis, (low, high) = source.choice(axes), byte_bounds(x)
            strides[axis], room = step * source.choice([1, -1]), step * x.shape[axis]
            memory = guarded_bytes(2 * room + high - low)
            copy = np.ndarray(x.shape, x.dtype, memory, room + x.ctypes.data - low, strides)
            copy[...] = x
            return copy

        arrays = _in_whole_elements(arrays) if self.is_gpu else arrays
        return list(map(spread, arrays) if self.far else arrays)

    def outcomes(self, function, *args):
        """The `outcome` of each call. A third is served by the call entry, where there is one."""
        if self.is_gpu:
            return [self._outcome_on_gpu(function, args)]
        return [outcome(function, *args, side=self.side) for _ in range(3 if self.is_native else 1)]

    def _outcome_on_gpu(self, function, args):
        def fetched(value):
            if isinstance(value, tuple):
                return tuple(map(fetched, value))
            return getattr(value, "host", value)

        copies = relocated(_in_whole_elements(args), partial(self._driver.allocate, 0))
        arrays = [self._cupy.wrap(x, 0) if isinstance(x, np.ndarray) else x for x in copies]
        answer = fetched(_answer(function, arrays))
        self.runs = len(self._driver.launches)
        return answer, copies


def outcome(function, *args, side="end"):
    """What a call on guarded copies gives, or the class of its error, and the copies afterwards."""
    copies = relocated(args, partial(guarded_bytes, side=side))
    return _answer(function, copies), copies


def _in_whole_elements(arrays):
    """A GPU's libraries have no other strides."""
    return [x.copy() if any(s % x.itemsize for s in x.strides) else x for x in arrays]


def _stretches(array):
    """Ranges of bytes that cover the elements, and leave out wide gaps."""
    low, high = byte_bounds(array)
    if high - low < 1 << 24:
        return [(low, high)]
    widest = np.argmax(np.abs(array.strides) * (np.array(array.shape) > 1))
    parts = np.split(array, array.shape[widest], widest)
    found = (bounds for part in parts for bounds in _stretches(part))
    # A vector may read a little of a gap, which is the array's own memory.
    return [(max(start - 64, low), min(end + 64, high)) for start, end in found]


def _answer(function, args):
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except _USERS_ERRORS as error:
        thrower = traceback.extract_tb(error.__traceback__)[-1]
        if thrower.name != "raise_failure" and thrower.filename.startswith(fm.__path__[0]):
            raise
        return type(error)


@cache
def _with_tiny_caches(name):
    target = targets.lookup(name)
    *caches, memory = target.cpu.levels
    tiny = [dataclasses.replace(level, capacity=512 << n) for n, level in enumerate(caches)]
    return dataclasses.replace(target, cpu=dataclasses.replace(target.cpu, levels=(*tiny, memory)))


@cache
def _start_runtime():
    """The call entry and the pool are compiled for the real host."""
    from fmatic.runtime.threads import pool, workers

    fm.set_num_threads(3)
    if native.native():
        workers.resolve(pool.ENTRY)
