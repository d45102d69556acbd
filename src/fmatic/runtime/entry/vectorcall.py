"""The call entry, in fmatic's own IR: a vectorcall function that interprets routes.

It tries the route that served the latest call, then the one that served the latest call with
the same fingerprint, then all. If none fits, it passes the call to the object's `__call__`.
It holds a reference to the table throughout, which keeps every route and its code alive.

Under the GIL it counts references itself. In a free-threaded Python it leaves that to the C API.
Threads then share a table's guesses at the next route, any of which is only ever a guess.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.ir import ops
from fmatic.ir.core import Module, Symbol, Table, Value, constant, i64
from fmatic.ir.parameters import combine_sizes
from fmatic.ir.signature import OPERATORS, SMALL_EXTENT
from fmatic.ir.types import I32, I64, PTR, Type
from fmatic.runtime.cbuilder import NULL, CBuilder
from fmatic.runtime.entry import objects, rows
from fmatic.runtime.entry.rows import Row
from fmatic.runtime.jit import frame, heat

ENTRY = "fmatic.entry"
# Data that the loader resolves like functions, so that the code is the same in every process.
ARRAY_TYPE, STRING_TYPE = Symbol("PyArray_Type"), Symbol("PyUnicode_Type")
# Python's own string of that name. A new one at each call would fill its cache of methods.
CALL_NAME = Symbol("__call__")

_PY_EQ = constant(I32, 2)
_PLAIN_COUNT = 1 << 30  # of references, below which no version of Python calls an object immortal
_MIXER = 0x9E37_79B9_7F4A_7C15  # 2⁶⁴ over the golden ratio


def add_entry(module: Module) -> None:
    _Entry(module).build()


class _Entry(CBuilder):
    def __init__(self, module: Module) -> None:
        super().__init__(module, ENTRY, [PTR, PTR, I64, PTR], PTR)
        # The stack of owned objects, with its height first, lies above the frame.
        memory = self.buffer(8 * (rows.FRAME_SLOTS - rows.ZERO + 1 + rows.MOST_OWNED))
        self.frame = self.offset(memory, -8 * rows.ZERO)
        self.owned = 8 * rows.FRAME_SLOTS

    def build(self) -> None:
        dispatcher, arguments, count, keywords = self.params
        table = self._hold_table(dispatcher)
        words = self.load(PTR, self.load(PTR, table, objects.TUPLE_ITEMS), objects.DATA)
        latest = self.load(PTR, words, 8 * rows.LATEST)
        own = (i64(0), self.frame, arguments, count, keywords)
        for slot, value in enumerate(own, rows.ZERO):
            self.store(self.frame, value, 8 * slot)
        self.store(self.frame, i64(0), self.owned)
        self.finished = self.block([PTR])
        with self.inside(self.finished.regions[0]):
            self.unknown = self.block()
            with self.inside(self.unknown.regions[0]):
                self._search(words, latest)
            method = self.c("PyObject_GetAttr", dispatcher, CALL_NAME)
            self._own(method)
            passed = [self._own_slot(type, slot) for type, slot in _CALL_SLOTS]
            self.yield_(self.c("PyObject_Vectorcall", method, *passed))
        self._release_owned()
        self._release_table(table)
        self.return_(self.finished.result)

    def _hold_table(self, dispatcher: Value) -> Value:
        if objects.IS_FREE_THREADED:  # where another thread may be replacing it
            return self.c("PyMember_GetOne", dispatcher, Table(objects.table_member()))
        table = self.load(PTR, dispatcher, objects.TABLE)
        # A table is never immortal, so its count of references is a plain number.
        self.store(table, self.add(self.load(I32, table), 1))
        return table

    def _release_table(self, table: Value) -> None:
        if objects.IS_FREE_THREADED:
            self.do("Py_DecRef", table)
            return
        references = self.load(I32, table)
        last = self.if_(self.equal(references, 1))
        with self.inside(last.regions[0]):
            self.do("Py_DecRef", table)
        with self.inside(last.regions[1]):
            self.store(table, self.sub(references, 1))

    def _own_slot(self, type: Type, slot: int) -> Value:
        return self.load(type, self.frame, 8 * slot)

    def _own(self, reference: Value) -> None:
        """Keeps a new reference until the call ends. Null ends it, with the exception set."""
        self.leave_if(self.equal(reference, NULL), self.finished, NULL)
        height = self.add(self.load(I64, self.frame, self.owned), 1)
        self.store(self.frame, height, self.owned)
        self.store(self.nth(self.frame, height), reference, self.owned)

    def _release_owned(self) -> None:
        with self.inside(self.for_(self.load(I64, self.frame, self.owned)).regions[0]) as (index,):
            self.do("Py_DecRef", self.load(PTR, self.nth(self.frame, index), self.owned + 8))

    def _search(self, table: Value, latest: Value) -> None:
        # The top bit of the count says that the caller left room before the arguments.
        positional = self.integer(ops.AND, self.params[2], 0xFFFF_FFFF)
        counted = self.if_(self.equal(self.params[3], NULL), [I64])
        with self.inside(counted.regions[0]):
            self.yield_(positional)
        with self.inside(counted.regions[1]):
            keywords = self.load(I64, self.params[3], objects.SIZE)
            self.yield_(self.add(positional, self.integer(ops.SHL, keywords, 32)))
        search = self.loop([latest, i64(-1), NULL])
        with self.inside(search.regions[0]) as (route, tried, hint):
            self.missed = self.block()
            with self.inside(self.missed.regions[0]):
                self._miss_if(self.differs(self.load(I64, route), counted.result))
                self._interpret(self.offset(route, 8))
            if objects.IS_FREE_THREADED:  # where a route copies a list before it tests the items
                self._release_owned()
                self.store(self.frame, i64(0), self.owned)
            with self.when(self.equal(tried, -1)):
                mask = self.load(I64, table, 8 * rows.HINT_MASK)
                index = self.integer(ops.AND, self._fingerprint(), mask)
                found = self.nth(self.load(PTR, table, 8 * rows.HINTS), index)
                hinted = self.load(PTR, found)
                self.store(table, hinted, 8 * rows.LATEST)
                self.jump(search, hinted, i64(0), found)
            exhausted = self.equal(tried, self.load(I64, table, 8 * rows.ROUTE_COUNT))
            self.leave_if(exhausted, self.unknown)
            # Recording a route before it is known to fit saves a store on every hit.
            following = self.load(PTR, self.nth(table, tried), 8 * rows.ROUTES)
            self.store(table, following, 8 * rows.LATEST)
            self.store(hint, following)
            self.jump(search, following, self.add(tried, 1), hint)
        self.op(ops.UNREACHABLE)

    def _fingerprint(self) -> Value:
        """A hash of the positional strings, and of the arrays' dtypes and small extents."""

        def mix(state: Value, value: Value) -> Value:
            return self.mul(self.add(state, value), _MIXER)

        def array_hash(array: Value, state: Value) -> Value:
            shape = self.load(PTR, array, objects.SHAPE)

            def axis_step(axis: Value, carried: Sequence[Value]) -> list[Value]:
                extent = self.load(I64, self.nth(shape, axis))
                return [mix(carried[0], self.integer(ops.SMIN, extent, SMALL_EXTENT + 1))]

            start = mix(state, self._dtype(array))
            return self.counted(self.load_int(array, objects.NDIM), [start], axis_step)[0]

        def step(index: Value, carried: Sequence[Value]) -> Sequence[Value]:
            argument = self.load(PTR, self.nth(self._own_slot(PTR, rows.ARGUMENTS), index))
            type = self.load(PTR, argument, objects.TYPE)
            hashed = self.block([I64])
            with self.inside(hashed.regions[0]):
                with self.when(self.equal(type, ARRAY_TYPE)):
                    self.jump(hashed, array_hash(argument, carried[0]))
                self.leave_if(self.differs(type, STRING_TYPE), hashed, carried[0])
                self.yield_(mix(carried[0], self.c("PyObject_Hash", argument, gives=I64)))
            return hashed.results

        positional = self.load_int(self.frame, 8 * rows.COUNT)
        return self.integer(ops.LSHR, self.counted(positional, [i64(0)], step)[0], 40)

    def _dtype(self, array: Value) -> Value:
        return self.load(I64, self.load(PTR, array, objects.DTYPE), objects.IDENTITY)

    def _interpret(self, first: Value) -> None:
        kinds: dict[Row, Callable[[], None]] = {
            Row.FIXED: self._fixed,
            Row.GAP: self._gap,
            Row.RUN: self._run,
            Row.ARRAY: self._array,
            Row.OVERLAP: self._overlap,
            Row.EQUAL: self._equal,
            Row.WORD: self._word,
            Row.INVOKE: self._invoke,
            Row.SIZE: self._size,
            Row.HEAT: self._heat,
        }
        self.rows = self.loop([first])
        with self.inside(self.rows.regions[0]) as (row,):
            kind = self.load(I64, row)
            for expected, build in kinds.items():
                with self.when(self.equal(kind, int(expected))):
                    self.row, self.read = row, 8
                    build()
                    if not self.terminated:
                        self.jump(self.rows, self.offset(self.row, self.read))
            self.row, self.read = row, 8
            self._end(self._place(PTR))
        self.op(ops.UNREACHABLE)

    # Each of these reads the current row's next field.

    def _field(self, type: Type = I64) -> Value:
        self.read += 8
        return self.load(type, self.row, self.read - 8)

    def _slot(self) -> Value:
        return self.nth(self.frame, self._field())

    def _place(self, type: Type = I64) -> Value:
        holder = self.load(PTR, self._slot())
        return self.load(type, self.offset(holder, self._field()))

    def _in_range(self, value: Value) -> None:
        excess = self.sub(value, self._field())
        self._miss_if(self.integer(ops.ULT, self._field(), excess))

    def _miss_if(self, condition: Value) -> None:
        self.leave_if(condition, self.missed)

    # The rows.

    def _any_array(self) -> tuple[Value, Value, Value, Value]:
        """The fields that both kinds of row begin with. Gives the array, its data's slot, its
        flags and ndim. Stores come last, since a load may have to wait for their addresses."""
        array = self._place(PTR)
        self._miss_if(self.differs(self.load(PTR, array, objects.TYPE), self._field(PTR)))
        slot = self._slot()
        self._miss_if(self.differs(self._dtype(array), self._field()))
        flags = self.integer(ops.AND, self.load_int(array, objects.FLAGS), self._field())
        self._miss_if(self.differs(flags, self._field()))
        ndim = self._field()
        self._miss_if(self.differs(self.load_int(array, objects.NDIM), ndim))
        return array, slot, flags, ndim

    def _fixed(self) -> None:
        array, slot, _, ndim = self._any_array()
        shape = self.load(PTR, array, objects.SHAPE)
        with self.inside(self.for_(ndim).regions[0]) as (axis,):
            expected = self.load(I64, self.nth(self.row, axis), self.read)
            self._miss_if(self.differs(self.load(I64, self.nth(shape, axis)), expected))
        self.store(slot, self.load(I64, array, objects.DATA))
        self.read += 8 * rows.FIXED_AXES

    def _gap(self) -> None:
        self._in_range(self.sub(self.load(I64, self._slot()), self.load(I64, self._slot())))

    def _array(self) -> None:
        array, slot, flags, ndim = self._any_array()
        data = self.load(I64, array, objects.DATA)
        found, item_size = self._slot(), self._field()
        shape = self.load(PTR, array, objects.SHAPE)
        axes = self.offset(self.row, self.read)

        def finish(row: Value, low: Value, high: Value) -> None:
            self.store(slot, data)
            self.store(found, shape, 8 * rows.SHAPE)
            self.store(found, low, 8 * rows.LOW)
            self.store(found, high, 8 * rows.HIGH)
            self.jump(self.rows, row)

        def next_in_range(row: Value, words: Value, axis: Value) -> tuple[Value, Value]:
            self.row, self.read = row, 0
            value = self.load(I64, self.nth(words, axis))
            self._in_range(value)
            return self.offset(row, self.read), value

        def dense_axis(axis: Value, carried: Sequence[Value]) -> list[Value]:
            row, extent = next_in_range(carried[0], shape, axis)
            return [row, self.mul(carried[1], extent)]

        def strided_axis(axis: Value, carried: Sequence[Value]) -> list[Value]:
            row, low, high = carried
            row, extent = next_in_range(row, shape, axis)
            row, stride = next_in_range(row, strides, axis)
            reach = self.mul(self.sub(extent, 1), stride)
            below = self.integer(ops.AND, reach, self.integer(ops.ASHR, reach, 63))
            return [row, self.add(low, below), self.add(high, self.sub(reach, below))]

        with self.when(self.differs(self.integer(ops.AND, flags, objects.C_CONTIGUOUS), 0)):
            row, size = self.counted(ndim, [axes, item_size], dense_axis)
            finish(row, data, self.add(data, size))
        strides = self.load(PTR, array, objects.STRIDES)
        self.store(found, strides, 8 * rows.STRIDES)
        finish(*self.counted(ndim, [axes, data, self.add(data, item_size)], strided_axis))

    def _equal(self) -> None:
        found, expected = self._place(PTR), self._field(PTR)
        with self.when(self.differs(found, expected)):
            types = [self.load(PTR, value, objects.TYPE) for value in (found, expected)]
            self._miss_if(self.differs(*types))
            same = self.c("PyObject_RichCompareBool", found, expected, _PY_EQ, gives=I32)
            self._miss_if(self.differs(same, 1))

    def _word(self) -> None:
        self._keep_in_range(self._place())

    def _keep_in_range(self, value: Value) -> None:
        self.store(self._slot(), value)
        self._in_range(value)

    def _size(self) -> None:
        operator, left, right = self._field(), self._place(), self._place()
        computed = self.block([I64])
        with self.inside(computed.regions[0]):
            for code, name in enumerate(OPERATORS):
                with self.when(self.equal(operator, code)):
                    if name == "//":
                        self._miss_if(self.integer(ops.SLE, right, 0))
                    self.jump(computed, combine_sizes(self, name, left, right))
            self.op(ops.UNREACHABLE)
        self._keep_in_range(computed.result)

    def _heat(self) -> None:
        words, key, gain = self._field(PTR), self._place(), self._place()
        cell = self.integer(ops.LSHR, self.mul(key, _MIXER), 64 - heat.CELL_BITS)
        cell = self.offset(words, self.mul(self.add(cell, 1), 16))

        def if_key_at(pair: Value, value: Value) -> Value:
            return self.apply(ops.SELECT, self.equal(self.load(I64, pair), key), value, i64(0))

        gain = self.integer(ops.UMIN, gain, heat.HOT)
        hoped = self.add(self.mul(gain, heat.EXPECTED_REPEATS), heat.HOT // heat.MOST_REPEATS)
        hoped = self.integer(ops.UMIN, hoped, heat.HOT // heat.FEWEST_REPEATS)
        total = self.add(if_key_at(cell, self.load(I64, cell, 8)), if_key_at(words, hoped))
        total = self.integer(ops.UMIN, self.add(total, gain), heat.HOT)
        for pair in (words, cell):
            self.store(pair, key)
            self.store(pair, total, 8)
        self._miss_if(self.equal(total, heat.HOT))

    def _overlap(self) -> None:
        a, b = self._slot(), self._slot()
        starts_before_end = [
            self.sub(self.load(I64, x, 8 * rows.LOW), self.load(I64, y, 8 * rows.HIGH))
            for x, y in ((a, b), (b, a))
        ]
        both = self.integer(ops.LSHR, self.integer(ops.AND, *starts_before_end), 63)
        self._miss_if(self.differs(both, self._field()))

    def _invoke(self) -> None:
        function, slot, expected = self._field(PTR), self._slot(), self._field()
        operands = [self._place() for _ in range(rows.INVOKE_OPERANDS)]
        (result,) = self.call(function, operands, [I64])
        self.store(slot, result)
        owned = self.if_(self.equal(expected, rows.OWNED))
        with self.inside(owned.regions[0]):
            self._own(self.load(PTR, slot))
        with self.inside(owned.regions[1]), self.when(self.differs(result, expected)):
            self._miss_if(self.equal(self.c("PyErr_Occurred"), NULL))
            self.jump(self.finished, NULL)

    def _run(self) -> None:
        thunk, answer = self._field(PTR), self._place(PTR)
        status = self.offset(self.frame, 8 * frame.STATUS)
        self.store(status, i64(0))
        long = self.if_(self.integer(ops.SLT, 0, self._place()))
        with self.inside(long.regions[0]):
            thread = self.c("PyEval_SaveThread")
            self.call(thunk, [self.frame, status])
            self.do("PyEval_RestoreThread", thread)
        with self.inside(long.regions[1]):
            self.call(thunk, [self.frame, status])
        repeats, failing = self._field(), self._field()
        with self.when(self.equal(self.load(I32, status), 0)):
            with self.when(self.differs(answer, NULL)):
                self._end(answer)
            self.jump(self.rows, self.offset(self.row, self.add(failing, self.read)))
        self.leave_if(self.differs(repeats, 0), self.unknown)

    def _end(self, answer: Value) -> None:
        """The newest owned object, which the answer usually is, just changes hands."""
        height = self.load(I64, self.frame, self.owned)
        newest = self.load(PTR, self.nth(self.frame, height), self.owned)
        with self.when(self.equal(answer, newest)):
            self.store(self.frame, self.sub(height, 1), self.owned)
            self.jump(self.finished, answer)
        if not objects.IS_FREE_THREADED:
            references = self.load(I32, answer)
            with self.when(self.integer(ops.ULT, references, _PLAIN_COUNT)):
                self.store(answer, self.add(references, 1))
                self.jump(self.finished, answer)
        self.do("Py_IncRef", answer)
        self.jump(self.finished, answer)


_CALL_SLOTS = ((PTR, rows.ARGUMENTS), (I64, rows.COUNT), (PTR, rows.KEYWORDS))
