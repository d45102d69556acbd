"""What the GPU plan hands to the PTX back end, and that to the runtime.

A program is a sequence of kernels. All take the function's parameters, then a pointer for a scalar
result, one for each scratch array, and one to a zeroed status word if a check can fail. A kernel is
right for any number of blocks.
"""

from __future__ import annotations

from dataclasses import KW_ONLY
from enum import IntEnum
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.core import Function, Site, Symbol, Value
from fmatic.ir.records import record
from fmatic.ir.signature import Size
from fmatic.ir.types import BF16, F16, F64
from fmatic.machine.code import MachineCode

WARP = 32  # threads that run an instruction together
BANKS = 32  # of shared memory, each of which serves one word a cycle
WORD = 4
ROW = BANKS * WORD
SECTOR = 32  # bytes that global memory moves at a time
WIDEST = 16  # bytes in one thread's access
MOST_LANES = 4  # of that access
# For each multiprocessor, of those that linger or whose number only the device can tell.
MOST_BLOCKS = 64
PLACES = 3  # parameters that tell a thread where it is
MOST_THREADS = 1024  # in a block
REGISTER_FILE = 1 << 16  # words, for all the threads on a multiprocessor
MOST_REGISTERS = 255  # of a thread
MOST_SHARED = 48 << 10  # bytes that a block may declare
MOST_LOCAL = 16 << 10  # for one thread's temporaries; the driver sets it aside for every thread

# Callees that stand for instructions. The copies move aligned bytes to their first operand from
# their second. The third is how many: at least a `WORD` for a fetch, and `WIDEST` for a flush.
FETCH = Symbol("gpu.fetch")  # into shared memory, some time before the thread's next `AWAIT` ends
AWAIT = Symbol("gpu.await")
FLUSH = Symbol("gpu.flush")  # out of shared memory
BARRIER = Symbol("gpu.barrier")  # its operands are the arrays that other threads may have changed
# The next two start with an i32 that has a bit for each lane of the warp that takes part.
WARP_BARRIER = Symbol("gpu.warp_barrier")  # then the arrays, as for `BARRIER`
EXCHANGE = Symbol("gpu.exchange")  # value, n: gives the value of the lane whose number is ours ^ n
# pointer, value, condition: if that holds, combines the value into global memory atomically.
ATOMICS = {
    code: Symbol(f"gpu.atomic_{code}")
    for code in (ops.FADD, ops.ADD, ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.AND, ops.OR)
}
# A whole warp loads 8×8 blocks of 16-bit values from shared memory, and gives an i32 for each.
# Lane 8b + r points to row r of block b. Lane 4r + c gets columns 2c and 2c + 1 of row r.
LOAD_BLOCKS = Symbol("gpu.load_blocks")
LOAD_TRANSPOSED = Symbol("gpu.load_transposed")


class Card(NamedTuple):
    """The GPU that stands for a target in predictions."""

    name: str
    multiprocessors: int
    clock: float  # under load
    bandwidth: float  # of a copy, in bytes read and written
    shared: int  # bytes on a multiprocessor
    doubles: float  # warps' float64 operations that it starts in a cycle


# The H100's bandwidth was measured. The A100's is the same share of its data sheet's figure.
CARDS = {
    "sm_80": Card("A100", 108, 1.41e9, 1.8e12, 164 << 10, 1.0),
    "sm_90": Card("H100", 132, 1.755e9, 3.0e12, 228 << 10, 2.0),
}


class Mma(NamedTuple):
    """A tensor core's product of a rows × depth and a depth × 8 matrix, which a whole warp makes.

    The callee takes a lane's part of each and of the sum so far, and gives its part of the new sum.
    """

    callee: Symbol
    rows: int
    depth: int


MMA = {
    F16: Mma(Symbol("gpu.mma_f16"), 16, 16),
    BF16: Mma(Symbol("gpu.mma_bf16"), 16, 16),
    F64: Mma(Symbol("gpu.mma_f64"), 8, 4),
}


class Need(IntEnum):
    """What the host must do about a kernel."""

    NOTHING = 0  # its guards fail for these sizes
    LAUNCH = 1
    LAUNCH_AND_WAIT = 2  # a check may fail


class Launch(NamedTuple):
    """In a size, the name `"3"` stands for the value of parameter 3."""

    name: str
    threads: int  # in a block, exactly
    blocks: Size | None  # that have work to do; None where only the device can tell
    lingers: bool  # a block has work to do once, and so should take several turns
    need: Function  # gives a `Need`, from the function's parameters; it reads only the integers
    scratch: frozenset[int]  # the numbers of the scratch arrays that it uses
    nest: str  # its name in a schedule, if it has steps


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
    kernels: tuple[Kernel, ...]
    scratch: tuple[Size, ...]

    @property
    def launches(self) -> list[Launch]:
        return [kernel.launch for kernel in self.kernels]
