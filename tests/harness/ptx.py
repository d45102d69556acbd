"""Runs PTX text, one block at a time, with each register a NumPy array over the block's threads.

It knows only instructions whose result PTX defines exactly: `mul.f32` without `.rn` is an error.
The exceptions are those named `approx`, which are a little off, and the sums of tensor cores.
"""

import operator
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np

from fmatic.ir.evaluate import DTYPES, fused_multiply_add
from fmatic.ir.interpret import CheckFailed
from fmatic.ir.signature import evaluate
from fmatic.ir.types import PTR
from tests.harness import ptx_warps
from tests.harness.ptx_memory import Clock, Fault, Memory, Segment, Traffic
from tests.harness.running import _word as word_of

_POISON = 0xDEADBEEFDEADBEEF
_MOST_STEPS = 3_000_000
_WINDOWS = {"global": 0, "shared": 1 << 60, "local": 2 << 60}  # within generic addresses
_ARRAY_SPACING, _THREAD_SPACING = 1 << 32, 1 << 16
_DTYPES = {"pred": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)} | {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in zip("busf", "uuif", strict=True)
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
}
_FUNCTION = re.compile(
    r"^\.visible \.(?:entry|func) (?:\([^)]*\) )?([\w$]+)\((.*?)\)\n(?:\.reqntid (\d+)[^{]*)?"
    r"\{\n(.*?)\n\}$",
    re.S | re.M,
)


def _extreme(pick, prefers_negative):
    def extreme(a, b):
        return np.where(a == b, np.where(np.signbit(a) == prefers_negative, a, b), pick(a, b))

    return extreme


def _off(a):
    return (a.view(f"u{a.itemsize}") >> 1 << 1).view(a.dtype)


def _shift(shift):
    def shifted(a, n):
        bits = 8 * a.itemsize
        beyond = shift(shift(a, bits - 1), 1)
        return np.where(n < bits, shift(a, (n % bits).astype(a.dtype)), beyond)

    return shifted


_FLOATS = {
    "add.rn": np.add,
    "sub.rn": np.subtract,
    "mul.rn": np.multiply,
    "div.rn": np.divide,
    "sqrt.rn": np.sqrt,
    "fma.rn": fused_multiply_add,
    "rcp.rn": np.reciprocal,
    "rcp.approx": lambda a: _off(1 / a),
    "sqrt.approx": lambda a: _off(np.sqrt(a)),
    "rsqrt.approx": lambda a: _off((1 / np.sqrt(a.astype(np.longdouble))).astype(a.dtype)),
    "neg": np.negative,
    "abs": np.abs,
    "min.NaN": _extreme(np.minimum, True),
    "max.NaN": _extreme(np.maximum, False),
    "setp.eq": operator.eq,
    "setp.neu": operator.ne,
    "setp.lt": operator.lt,
    "setp.le": operator.le,
}
_INTEGERS = {
    "mov": lambda a: a,
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": _shift(operator.lshift),
    "shr": _shift(operator.rshift),
    "min": np.minimum,
    "max": np.maximum,
    "selp": lambda a, b, condition: np.where(condition, a, b),
    **{f"setp.{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
    "cvta.to.global": lambda a: a,
    **{f"cvta.{name}": lambda a, at=at: a + np.uint64(at) for name, at in _WINDOWS.items()},
}
_LAST_OPERAND = {"shl": "u32", "shr": "u32", "selp": "pred"}
_COPY_SIZES = {"ca": (4, 8, 16), "cg": (16,)}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


class Instruction(NamedTuple):
    guard: str
    words: list[str]
    operands: list[str]


class Function:
    def __init__(self, params, threads, body):
        self.sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.b(\d+)", params)]
        self.threads = int(threads or 1)
        self.arrays = re.findall(r"\.(shared|local) \.align 16 \.b8 (\$\w+)\[(\d+)\];", body)
        self.code, self.labels = [], {}
        for line in map(str.strip, body.splitlines()):
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)
            elif line and not line.startswith("."):
                guard, name, rest = re.fullmatch(r"(?:@(\S+) )?([\w.]+) ?(.*);", line).groups()
                operands = re.findall(r"\{[^}]*\}|[^, ]+", rest)
                self.code.append(Instruction(guard, name.split("."), operands))


class Evaluator:
    """A loaded module. Arrays must be mapped into `memory` before a kernel may touch them."""

    def __init__(self, text, count_traffic=False):
        self.functions = {name: Function(*rest) for name, *rest in _FUNCTION.findall(text)}
        self.tables = {
            name: _aligned(bytes(map(int, values.split(","))))
            for name, values in re.findall(r"\.global .*? (\$\w+)\[\d+\] = \{([^}]*)\}", text)
        }
        self.traffic = Traffic() if count_traffic else None

    def launch(self, name, blocks, params, arrays):
        """`params` are each one's bits. Gives those of the result, for a function that has one."""
        function, clock = self.functions[name], Clock()
        assert len(params) == len(function.sizes) and blocks > 0
        memory = Memory("global", clock)
        for array in (*arrays, *self.tables.values()):
            memory.map_array(array)
        for number in range(blocks):
            clock.tick(block=True, kernel=number == 0)
            block = _Block(self, function, memory, params, number, blocks)
            with np.errstate(all="ignore"):
                block.run()
        return block.result


def _aligned(data):
    room = np.zeros(len(data) + 64, "u1")
    table = room[-room.ctypes.data % 64 :][: len(data)]
    table[:] = np.frombuffer(data, "u1")
    return table


class _Block:
    def __init__(self, module, function, memory, params, number, blocks):
        self.function, self.params, self.traffic = function, params, module.traffic
        self.clock, self.result, self.copies = memory.clock, None, []
        self.memories = {space: Memory(space, memory.clock) for space in _WINDOWS}
        self.memories["global"] = memory
        self.everyone = np.arange(function.threads)
        self.registers = {"%tid.x": self.everyone.astype("u8")}
        self.symbols = {name: table.ctypes.data for name, table in module.tables.items()}
        self.symbols |= {"%ctaid.x": number, "%nctaid.x": blocks}
        self.local_sizes = {}
        for place, (space, name, size) in enumerate(function.arrays, 1):
            self.symbols[name] = place * _ARRAY_SPACING
            if space == "local":
                self.local_sizes[place] = int(size)
            size = int(size) if space == "shared" else _THREAD_SPACING * function.threads
            make = Segment if space == "shared" else _Private
            self.memories[space].segments.append(
                make(self.symbols[name], np.zeros(size, "u1"), False)
            )

    def run(self):
        """The threads that are furthest behind go first, so diverged ones meet again."""
        waiting, code = {0: self.everyone}, self.function.code
        for _ in range(_MOST_STEPS):
            if not waiting:
                return
            at = min(waiting)
            threads = active = waiting.pop(at)
            guard, words, operands = code[at]
            if guard:
                chosen = self.read(guard.lstrip("!"), "pred", threads) != guard.startswith("!")
                active = threads[chosen]
            moves = [(at + 1, threads)]
            if words[0] in ("bra", "ret"):
                moves = [(at + 1, threads[~chosen])] if guard else []
                moves += [(self.function.labels[operands[0]], active)] if operands else []
            elif len(active):
                self.execute(words, operands, active)
            for to, moved in moves:
                if len(moved):
                    waiting[to] = np.union1d(waiting[to], moved) if to in waiting else moved
        raise Fault("the kernel does not end")

    def read(self, operand, type, threads):
        dtype = _DTYPES[type]
        if operand in self.registers:
            bits = self.registers[operand][threads]
        elif operand in self.symbols or not operand.startswith("%"):
            literal = re.sub("^0[fd]", "0x", operand)
            number = self.symbols[operand] if operand in self.symbols else int(literal, 0)
            bits = np.full(len(threads), number % 2**64, "u8")
        else:
            raise Fault(f"{operand} is read before it is written")
        return bits != 0 if type == "pred" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def write(self, register, values, threads):
        if register not in self.registers:
            self.registers[register] = np.full(len(self.everyone), _POISON, "u8")
        self.registers[register][threads] = values.view(f"u{values.itemsize}")

    def execute(self, words, operands, threads):
        name, type = ".".join(words[:-1]), words[-1]
        if words[0] in ptx_warps.INSTRUCTIONS:
            ptx_warps.INSTRUCTIONS[words[0]](self, words, operands, threads)
            return
        if words[0] == "mov" and "{" in "".join(operands):
            self.move_halves(operands, threads)
            return
        if words[0] in ("ld", "st", "cp", "bar", "cvt", "trap", "red"):
            getattr(self, f"do_{words[0]}")(words, operands, threads)
            return
        types = [type] * (len(operands) - 2) + [_LAST_OPERAND.get(name, type)]
        values = [self.read(x, t, threads) for x, t in zip(operands[1:], types, strict=True)]
        self.write(operands[0], (_FLOATS if type[0] == "f" else _INTEGERS)[name](*values), threads)

    def move_halves(self, operands, threads):
        targets, sources = (operand.strip("{}").split(", ") for operand in operands)
        words = np.stack([self.read(x, f"b{64 // len(sources)}", threads) for x in sources], axis=1)
        for register, column in zip(targets, words.view(f"u{8 // len(targets)}").T, strict=True):
            self.write(register, column, threads)

    def do_red(self, words, operands, threads):
        dtype, values = _DTYPES[words[-1]], self.read(operands[1], words[-1], threads)
        combine = np.add if words[2] == "add" else _INTEGERS[words[2]]
        ((memory, _, places),) = self.spaces(words, operands[0], dtype.itemsize, threads)
        memory.mark_updated(places, dtype.itemsize, threads)
        while len(places):  # the last thread first, so that no test relies on the order
            turn = len(places) - 1 - np.unique(places[::-1], return_index=True)[1]
            old = memory.load(places[turn], dtype.itemsize, threads[turn], ordered=True).view(dtype)
            new = combine(old, values[turn, None])
            memory.store(places[turn], new.view("u1"), threads[turn], ordered=True)
            places, values, threads = (np.delete(x, turn) for x in (places, values, threads))

    def do_trap(self, words, operands, threads):
        raise Fault("a trap")

    def do_cvt(self, words, operands, threads):
        *rounding, result, source = words[1:]
        values = self.read(operands[1], source, threads)
        assert rounding in ([], ["rn"]) or rounding[0] in _ROUNDINGS
        values = _ROUNDINGS.get("".join(rounding), np.asarray)(values)
        self.write(operands[0], values.astype(_DTYPES[result]), threads)

    def do_bar(self, words, operands, threads):
        if words[1] == "warp":
            self.clock.tick_warps(threads, ptx_warps.members(self, operands[0], threads))
            return
        if len(threads) != len(self.everyone):
            raise Fault("not every thread reaches a barrier")
        self.clock.tick()

    def do_cp(self, words, operands, threads):
        shared = self.memories["shared"]
        if words == ["cp", "async", "wait_all"]:
            for addresses, data, issuers in self.copies:
                assert np.isin(issuers, threads).all()
                shared.mark_in_flight(addresses, data.shape[1], False)
                shared.store(addresses, data, issuers)
            self.copies = []
            return
        size = int(operands[2])
        assert words[3:] == ["shared", "global"] and size in _COPY_SIZES[words[2]]
        (_, _, target), (memory, _, source) = (
            self.spaces([space], operand, size, threads)[0]
            for space, operand in zip(words[3:], operands, strict=False)
        )
        data = memory.load(source, size, threads)
        shared.store(target, data, threads)
        shared.mark_in_flight(target, size, True)
        self.copies.append((target, data, threads))

    def spaces(self, words, operand, size, threads):
        """Each memory that an access reaches, with the lanes that do and their addresses there."""
        base, _, offset = operand[1:-1].partition("+")
        addresses = self.read(base, "s64", threads) + int(offset or 0)
        addresses += next((_WINDOWS[word] for word in words if word in _WINDOWS), 0)
        found = []
        for space, window in _WINDOWS.items():
            lanes = addresses >> 60 == window >> 60
            if lanes.any():
                places = addresses[lanes] - window
                if space == "local":
                    ends = [self.local_sizes.get(n, 0) for n in (places // _ARRAY_SPACING).tolist()]
                    if (places % _ARRAY_SPACING + size > ends).any():
                        raise Fault("an access outside every array in local memory")
                    places += threads[lanes] * _THREAD_SPACING
                if self.traffic is not None:
                    self.traffic.count(space, places, size, threads[lanes])
                found.append((self.memories[space], lanes, places))
        if sum(len(places) for _, _, places in found) < len(threads):
            raise Fault("an address in no state space")
        return found

    def do_ld(self, words, operands, threads):
        registers, dtype = operands[0].strip("{}").split(", "), _DTYPES[words[-1]]
        if words[1] == "param":
            number = int(operands[1].strip("[$p]"))
            assert dtype.itemsize <= self.function.sizes[number]
            self.write(
                registers[0], self.read(str(self.params[number]), words[-1], threads), threads
            )
            return
        size = dtype.itemsize * len(registers)
        for memory, lanes, places in self.spaces(words, operands[1], size, threads):
            data = memory.load(places, size, threads[lanes], "volatile" in words, "nc" in words)
            for register, column in zip(registers, data.view(dtype).T, strict=True):
                self.write(register, column, threads[lanes])

    def do_st(self, words, operands, threads):
        registers = operands[1].strip("{}").split(", ")
        data = np.stack([self.read(x, words[-1], threads) for x in registers], axis=1)
        if words[1] == "param":
            self.result = int(data[0, 0])
            return
        data = data.view("u1")
        for memory, lanes, places in self.spaces(words, operands[0], data.shape[1], threads):
            memory.store(places, data[lanes], threads[lanes], "volatile" in words)


class _Private:
    """Local memory, for which nothing can race."""

    def __init__(self, start, data, _):
        self.start, self.data = start, data

    def read(self, *_):
        pass

    write = read


def runnable(code, function, blocks=3, evaluator=None):
    """Calls a module's first function as the interpreter would, with arrays for its pointers."""
    evaluator = evaluator or Evaluator(code.assembly())

    def run(*arguments):
        result, status = np.zeros(1, "u8"), np.zeros(1, "i4")
        known = {str(number): value for number, value in enumerate(arguments)}
        values = [*arguments, *[result] * (bool(code.launches) and len(function.results))]
        values += [np.full(evaluate(size, known), 0xFF, "u1") for size in code.scratch]
        values += [status] * bool(code.sites)
        types = [param.type for param in function.params] + [PTR] * len(values)
        words = list(map(word_of, types, values))
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        for launch in code.launches:
            evaluator.launch(launch.name, blocks, words, arrays)
        if not code.launches:
            result[0] = evaluator.launch(next(iter(evaluator.functions)), 1, words, arrays) or 0
        if status[0]:
            raise CheckFailed(code.sites[status[0] - 1])
        return result.view(DTYPES[function.results[0]])[0] if function.results else None

    return run
