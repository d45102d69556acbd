"""What the GPU plan hands to the PTX back end, and that to the runtime.

A program is a sequence of kernels. All take the function's parameters, then a pointer for a scalar
result, one for each scratch array, and one to a zeroed status word if a check can fail. A kernel is
right for any number of blocks.
"""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import NamedTuple

from fmatic.ir.core import Function, Site, Symbol, Value
from fmatic.ir.records import record
from fmatic.ir.signature import Size
from fmatic.machine.code import MachineCode

WARP = 32  # threads that run an instruction together
BANKS = 32  # of shared memory, each of which serves one word a cycle
WORD = 4
ROW = BANKS * WORD
SECTOR = 32  # bytes that global memory moves at a time
WIDEST = 16  # bytes in one thread's access
MOST_LANES = 4  # of that access
MOST_SHARED = 48 << 10  # bytes that a block may declare
MOST_LOCAL = 16 << 10  # for one thread's temporaries; the driver sets it aside for every thread

# Callees that stand for instructions. The copies move aligned bytes to their first operand from
# their second. The third is how many: at least a `WORD` for a fetch, and `WIDEST` for a flush.
FETCH = Symbol("gpu.fetch")  # into shared memory, some time before the thread's next `AWAIT` ends
AWAIT = Symbol("gpu.await")
FLUSH = Symbol("gpu.flush")  # out of shared memory
BARRIER = Symbol("gpu.barrier")  # its operands are the arrays that other threads may have changed


class Launch(NamedTuple):
    """In a size, the name `"3"` stands for the value of parameter 3."""

    name: str
    threads: int  # in a block, exactly
    blocks: Size | None  # that have work to do; None where only the device can tell


class Kernel(NamedTuple):
    """The function's parameters end with the thread's and the block's numbers (i32), the count of
    blocks (i32), and then a pointer to each shared array."""

    function: Function
    launch: Launch
    shared: dict[Value, int]  # the size of each array, which is aligned to `WIDEST`
    resident: int | None = None  # blocks for which a multiprocessor's registers must suffice


class DevicePlan(NamedTuple):
    """A function of scalars has no kernels: it stays a function, for other device code to call."""

    function: Function
    kernels: list[Kernel]
    scratch: tuple[Size, ...]  # in bytes
    sites: tuple[Site, ...]


@record
class DeviceCode(MachineCode):
    """`image` is PTX. The rest is of the module's first function."""

    _: KW_ONLY
    launches: tuple[Launch, ...]
    scratch: tuple[Size, ...]
