"""The evaluator's instructions that pass values between the lanes of a warp."""

import ml_dtypes
import numpy as np

from fmatic.ir.evaluate import fused_multiply_add
from tests.harness.ptx_memory import WARP, Fault

_ROW, _PAIR = np.arange(WARP) // 4, np.arange(WARP) % 4  # a lane's place in an 8×8 block


def members(block, operand, threads):
    """Each thread's mask of lanes. All of those must be here, and agree on it."""
    masks = block.read(operand, "u32", threads).astype("i8")
    keys, groups = np.unique(threads // WARP << 32 | masks, return_inverse=True)
    present = np.zeros(len(keys), "i8")
    np.bitwise_or.at(present, groups, 1 << threads % WARP)
    if (present[groups] != masks).any():
        raise Fault("the lanes that reach a warp's instruction are not those that it names")
    return masks


def shuffle(block, words, operands, threads):
    values, other, bounds = (block.read(x, "u32", threads).astype("i8") for x in operands[1:4])
    masks, lanes = members(block, operands[4], threads), threads % WARP
    assert words[1:3] == ["sync", "bfly"] and (bounds == WARP - 1).all()
    sources = (lanes ^ other) % WARP
    if not (masks >> sources & 1).all():
        raise Fault("a shuffle reads a lane that takes no part")
    picked = values[np.searchsorted(threads, threads - lanes + sources)]
    block.write(operands[0], picked.astype("u4"), threads)


def _registers(operand):
    return operand.strip("{}").split(", ")


def load_matrices(block, words, operands, threads):
    members(block, "-1", threads)
    for number, register in enumerate(_registers(operands[0])):
        givers = threads[threads % WARP // 8 == number]
        ((memory, _, places),) = block.spaces(words, operands[1], 16, givers)
        rows = memory.load(places, 16, givers).view("u2").reshape(-1, 8, 8)
        rows = np.ascontiguousarray(rows.swapaxes(1, 2) if "trans" in words else rows)
        block.write(register, rows.view("u4").reshape(-1), threads)


def multiply(block, words, operands, threads):
    """The fragments are laid out as in the PTX manual's tables for m16n8k16 and m8n8k4."""
    members(block, "-1", threads)
    shape, total, factor = words[3], words[6], words[7]
    assert words[4:6] == ["row", "col"] and words[8:] == [factor, total]

    def fragments(operand, type):
        read = [block.read(x, type, threads).reshape(-1, WARP) for x in _registers(operand)]
        return np.stack(read, axis=1)  # by warp, register and lane

    sums = fragments(operands[3], total).reshape(len(threads) // WARP, -1, 2, 8, 4)
    c = sums.transpose(0, 1, 3, 4, 2).reshape(len(sums), -1, 8)
    if (shape, factor) == ("m8n8k4", "f64"):
        a, b = (fragments(x, "f64").reshape(-1, 8, 4) for x in operands[1:3])
        for k in range(4):
            factors = np.broadcast_arrays(a[:, :, k, None], b[:, None, :, k], c)
            c = fused_multiply_add(*(x.ravel() for x in factors)).reshape(c.shape)
    else:
        assert shape == "m16n8k16" and total == "f32"
        half = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}[factor]
        a, b = (fragments(x, "b32").view(half).astype("f8") for x in operands[1:3])
        a = a.reshape(-1, 2, 2, 8, 8).transpose(0, 2, 3, 1, 4).reshape(-1, 16, 16)
        b = b.reshape(-1, 2, 8, 8).transpose(0, 1, 3, 2).reshape(-1, 16, 8)
        c = (a @ b + c).astype("f4")
    for number, register in enumerate(_registers(operands[0])):
        block.write(
            register, c[:, 8 * (number // 2) + _ROW, 2 * _PAIR + number % 2].ravel(), threads
        )


INSTRUCTIONS = {"shfl": shuffle, "ldmatrix": load_matrices, "mma": multiply}
