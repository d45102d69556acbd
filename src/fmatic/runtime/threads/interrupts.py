"""What running code polls, so that Ctrl-C stops it. `opt.lowering.polls` says where it does.

Now and then the main thread takes the GIL, and runs Python's signal handlers. If one raises, the
code fails as at a check, and so frees its temporaries. The exception is put aside until Python
next runs, which is before anything looks at the status. The pool's workers stop with their caller.
No handler of ours is installed, so it is all one whose handlers they are, and on which system.
"""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache

from fmatic.ir import ops
from fmatic.ir.core import Module, Symbol, Value, constant, i64
from fmatic.ir.types import I32, I64, PTR
from fmatic.pipeline.options import POLL
from fmatic.runtime.cbuilder import NULL, CBuilder
from fmatic.runtime.jit.compiling import compile_plainly
from fmatic.runtime.platform.pages import Executable, symbol_address

_STATE, _RAISE = "fmatic.interrupts", "fmatic.raise"
# Offsets in the state: two threads' identities, when handlers last ran, and what they raised.
_MAIN, _POOL_CALLER, _LOOKED, _STOPPING, _EXCEPTION = range(0, 40, 8)
_EXCEPTION_PARTS = range(_EXCEPTION, _EXCEPTION + 24, 8)

# Beside a busy Python thread the GIL takes 5 ms to get, which is 3% of this.
_PERIOD = 150_000_000  # nanoseconds

_state = (ctypes.c_uint64 * (_EXCEPTION_PARTS.stop // 8))()


def _reset() -> None:
    _state[_MAIN // 8], _state[_STOPPING // 8] = threading.main_thread().ident or 0, 0


def address(name: str) -> int:
    """Of an outside symbol of code that polls. The caller holds the compile lock."""
    if name == _STATE:
        return ctypes.addressof(_state)
    return _code().address(name) if name == POLL else symbol_address(name)


@cache
def _code() -> Executable:
    module = Module()
    _poll(CBuilder(module, POLL, [], I64))
    _raise(CBuilder(module, _RAISE, [PTR], I32))
    code = Executable(compile_plainly(module), address)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, _state)))  # a thread may outlive Python
    _reset()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset)
    return code


def note_pool_caller(b: CBuilder) -> None:
    """Until the next such note, the pool's workers work for this thread."""
    b.store(Symbol(_STATE), _thread(b), _POOL_CALLER)


def _thread(b: CBuilder) -> Value:
    type = I64 if ctypes.sizeof(ctypes.c_ulong) == 8 else I32
    return b.convert(ops.ZEXT, b.c("PyThread_get_thread_ident", gives=type), I64)


def _poll(b: CBuilder) -> None:
    state = Symbol(_STATE)
    main, stopping = b.load(I64, state, _MAIN), b.load(I64, state, _STOPPING)
    with b.when(b.differs(_thread(b), main)):
        b.return_if(b.differs(b.load(I64, state, _POOL_CALLER), main), i64(0))
        b.return_if(b.differs(b.c("PyGILState_GetThisThreadState"), NULL), i64(0))  # no worker
        b.return_(stopping)
    b.return_if(b.differs(stopping, 0), stopping)
    now = b.nanoseconds()
    b.return_if(b.integer(ops.ULT, b.sub(now, b.load(I64, state, _LOOKED)), _PERIOD), i64(0))
    b.store(state, now, _LOOKED)
    gil = b.c("PyGILState_Ensure", gives=I32)
    with b.when(b.differs(b.c("PyErr_CheckSignals", gives=I32), 0)):
        b.do("PyErr_Fetch", *(b.offset(state, part) for part in _EXCEPTION_PARTS))
        # Python's queue of such calls is short. If it is full, the signal comes again.
        queued = b.if_(b.equal(b.c("Py_AddPendingCall", Symbol(_RAISE), NULL, gives=I32), 0))
        with b.inside(queued.regions[0]):
            b.store(state, i64(1), _STOPPING)
        with b.inside(queued.regions[1]):
            b.do("PyErr_SetInterrupt")
    b.do("PyGILState_Release", gil)
    b.return_(b.load(I64, state, _STOPPING))


def _raise(b: CBuilder) -> None:
    state = Symbol(_STATE)
    b.store(state, i64(0), _STOPPING)
    b.do("PyErr_Restore", *(b.load(PTR, state, part) for part in _EXCEPTION_PARTS))
    b.return_(constant(I32, -1))
