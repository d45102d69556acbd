"""Seeded random MLIR functions `@f` on memrefs, each with what NumPy says that it leaves in them.

The values are small whole numbers, so no order of summing changes a result.
"""

import random
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.harness.einsums import random_values

DTYPES = {
    "f32": "f4",
    "f64": "f8",
    "i32": "i4",
    "i64": "i8",
    "f16": "f2",
    "bf16": ml_dtypes.bfloat16,
}
EXTENTS = (1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 16, 17, 33, 67)
OPERATIONS = {
    ("addf", "addi"): np.add,
    ("mulf", "muli"): np.multiply,
    ("subf", "subi"): np.subtract,
    ("maximumf", "maxsi"): np.maximum,
    ("minimumf", "minsi"): np.minimum,
}


class Case(NamedTuple):
    text: str
    arguments: list[np.ndarray]
    expected: np.ndarray  # of the last argument, in float64


def _spelt(kind, shape, element, layout=""):
    return f"{kind}<{'x'.join([*map(str, shape), element])}{layout}>"


def _map(dimensions, results):
    return f"affine_map<({', '.join(dimensions)}) -> ({', '.join(results)})>"


def _arithmetic(source, element, among=tuple(OPERATIONS)):
    names = source.choice(among)
    return f"arith.{names[element[0] == 'i']}", OPERATIONS[names]


def _function(types, lines):
    parameters = ", ".join(f"%m{n}: {type}" for n, type in enumerate(types))
    return "\n  ".join([f"func.func @f({parameters}) {{", *lines, "return"]) + "\n}\n"


def random_generic(seed):
    """A `linalg.generic` that may transpose, broadcast, reduce and slide a window."""
    source = random.Random(seed)
    element = source.choice([*DTYPES, "f32", "f64"])
    while True:
        sizes = {label: source.choice(EXTENTS) for label in "ijkl"[: source.randint(1, 4)]}
        if prod(sizes.values()) <= 5000:
            break
    labels, grid = (
        list(sizes),
        dict(zip(sizes, np.indices(sizes.values(), sparse=True), strict=True)),
    )
    terms = [
        source.sample(labels, source.randint(0, len(labels))) for _ in range(source.randint(2, 4))
    ]
    for label in labels:
        if not any(label in term for term in terms):
            source.choice(terms).append(label)
    if len(labels) > 1 and source.random() < 0.2:
        terms.insert(0, [source.choice(["i + j", "i * 2 + j"])])
    types, arrays, values = [], [], []
    for n, term in enumerate(terms):
        subscripts = tuple(eval(axis, {}, grid) for axis in term)
        array = random_values([seed, n], [x.max() + 1 for x in subscripts], DTYPES[element], True)
        values.append(array.astype("f8")[subscripts])
        shape, layout = [source.choice([x, x, "?"]) for x in array.shape], ""
        if term and source.random() < 0.25:
            array = source.choice([np.asfortranarray(array), array.repeat(2, -1)[..., ::2]])
            strides = [source.choice([stride // array.itemsize, "?"]) for stride in array.strides]
            layout = f", strided<[{', '.join(map(str, strides))}], offset: ?>"
        types.append(_spelt("memref", shape, element, layout))
        arrays.append(array)
    last, summed = len(terms) - 1, tuple(n for n, x in enumerate(labels) if x not in terms[-1])
    # A 16-bit sum is exact only as a product of two, which is taken in f32.
    is_narrow = "16" in element
    if is_narrow and summed and last != 2:
        return random_generic(seed + (1 << 40))
    body, name, value = [], "%x0", values[0]
    for n in range(1, last):
        among = tuple(OPERATIONS)[1:2] if is_narrow or source.random() < 0.5 else tuple(OPERATIONS)
        operation, function = _arithmetic(source, element, among)
        body.append(f"%y{n} = {operation} {name}, %x{n} : {element}")
        name, value = f"%y{n}", function(value, values[n])
    among = [*OPERATIONS][:1] * 4 + [*OPERATIONS][3:]
    operation, function = _arithmetic(source, element, among)
    value = np.broadcast_to(value, list(sizes.values()))
    value = function(values[-1], function.reduce(value, summed, keepdims=True))
    expected = np.einsum(f"{''.join(labels)}->{''.join(terms[-1])}", value)
    kinds = ", ".join('"parallel"' if label in terms[-1] else '"reduction"' for label in labels)
    maps = ", ".join(_map(labels, term) for term in terms)
    lines = [
        f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
        f"ins({', '.join(f'%m{n}' for n in range(last))} : {', '.join(types[:last])})",
        f"outs(%m{last} : {types[last]}) {{",
        f"^body({', '.join(f'%x{n}: {element}' for n in range(last + 1))}):",
        *body,
        f"%z = {operation} %x{last}, {name} : {element}",
        f"linalg.yield %z : {element}",
        "}",
    ]
    return Case(_function(types, lines), arrays, expected)


def random_vector_code(seed):
    """A loop over items, each of which is read into vectors, worked on and written."""
    return _VectorWriter(seed).case()


class _VectorWriter:
    """Each value is a name, with an array that has an axis for the items."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.element = self.random.choice(["f32", "f32", "f64", "i32", "i64"])
        self.count = self.random.choice([0, 1, 3, 9, 20, 37])
        self.arrays, self.lines, self.values = [], [], {}

    def type(self, array):
        return _spelt("vector", array.shape[1:], self.element)

    def shape(self):
        return self.random.choices(EXTENTS[:-4], k=self.random.choice([1, 2, 2]))

    def define(self, text, array):
        name = f"%v{len(self.values)}"
        self.lines.append(f"{name} = {text}")
        self.values[name] = array
        return name, array

    def transfer(self, shape):
        """A new memref, its part that a vector of this shape meets, and the words for that."""
        source, rank = self.random, len(shape)
        order = source.sample(range(rank), rank) if source.random() < 0.3 else [*range(rank)]
        starts = [source.choice([0, 0, 0, 1]) for _ in shape]
        extents = [shape[order.index(axis)] for axis in range(rank)]
        room = [max(1, n + source.choice([0, 0, 0, 1, 2, -1])) for n in extents]
        seed = [self.seed, len(self.arrays)]
        array = random_values(seed, [self.count, *room], DTYPES[self.element], whole=True)
        self.arrays.append(array)
        window = tuple(slice(start, start + n) for start, n in zip(starts, extents, strict=True))
        axes = [f"d{n}" for n in range(rank + 1)]
        words = f"%m{len(self.arrays) - 1}[%i{''.join(f', %c{start}' for start in starts)}]"
        notes = f"{{permutation_map = {_map(axes, [axes[n + 1] for n in order])}}}"
        wide = array.astype("f8")
        return wide, wide[:, *window].transpose(0, *(n + 1 for n in order)), words, notes

    def memref(self, array):
        return _spelt("memref", ["?", *array.shape[1:]], self.element)

    def read(self, shape):
        wide, part, words, notes = self.transfer(shape)
        array = np.full([self.count, *shape], 2.0)
        array[*map(slice, part.shape)] = part
        types = f"{self.memref(wide)}, {self.type(array)}"
        return self.define(f"vector.transfer_read {words}, %pad {notes} : {types}", array)

    def like(self, shape):
        found = [(name, x) for name, x in self.values.items() if x.shape[1:] == tuple(shape)]
        found = [(name, x) for name, x in found if abs(x).max(initial=0) < 100]
        return (
            self.random.choice(found) if found and self.random.random() < 0.5 else self.read(shape)
        )

    def elementwise(self, a, x):
        b, y = self.like(x.shape[1:])
        if self.element[0] == "f" and self.random.random() < 0.3:
            return f"vector.fma {a}, {b}, {a} : {self.type(x)}", x * y + x
        operation, function = _arithmetic(self.random, self.element)
        return f"{operation} {a}, {b} : {self.type(x)}", function(x, y)

    def transpose(self, a, x):
        order = self.random.sample(range(x.ndim - 1), x.ndim - 1)
        y = x.transpose(0, *(n + 1 for n in order))
        return f"vector.transpose {a}, {order} : {self.type(x)} to {self.type(y)}", y

    def reshape(self, a, x):
        if x.ndim == 2 and self.random.random() < 0.6:
            verb, y = "broadcast", x[:, None].repeat(self.random.choice(EXTENTS[:8]), 1)
        else:
            verb, y = "shape_cast", x.reshape(self.count, prod(x.shape[1:]))
        return f"vector.{verb} {a} : {self.type(x)} to {self.type(y)}", y

    def shuffle(self, a, x):
        b, y = self.like(x.shape[1:])
        picks = self.random.choices(range(2 * x.shape[1]), k=self.random.choice(EXTENTS[:-4]))
        text = f"vector.shuffle {a}, {b} {picks} : {self.type(x)}, {self.type(y)}"
        return text, np.concatenate([x, y], 1)[:, picks]

    def part(self, a, x):
        starts = [self.random.randrange(n) for n in x.shape[1:]]
        sizes = [self.random.randint(1, n - at) for n, at in zip(x.shape[1:], starts, strict=True)]
        y = x[:, *(slice(at, at + n) for at, n in zip(starts, sizes, strict=True))]
        notes = f"{{offsets = {starts}, sizes = {sizes}, strides = {[1] * len(sizes)}}}"
        return f"vector.extract_strided_slice {a} {notes} : {self.type(x)} to {self.type(y)}", y

    def reduce(self, a, x):
        if x.ndim == 2:
            b, y = self.read(self.shape()[:1])
            text = f"vector.outerproduct {a}, {b} : {self.type(x)}, {self.type(y)}"
            return text, x[:, :, None] * y[:, None]
        axis = self.random.randrange(2)
        b, y = self.like(x.sum(axis + 1).shape[1:])
        text = f"vector.multi_reduction <add>, {a}, {b} [{axis}] : {self.type(x)} to {self.type(y)}"
        return text, x.sum(axis + 1) + y

    def contract(self, a, x):
        if x.ndim == 2:
            return self.reshape(a, x)
        terms = [self.random.choice([term, term[::-1]]) for term in ("mk", "kn", "mn")]
        sizes = {
            "n": self.random.choice(EXTENTS[:-4]),
            **dict(zip(terms[0], x.shape[1:], strict=True)),
        }
        (b, y), (c, z) = (self.like([sizes[label] for label in term]) for term in terms[1:])
        maps = ", ".join(_map("mnk", term) for term in terms)
        notes = (
            f'{{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]}}'
        )
        types = f"{self.type(x)}, {self.type(y)} into {self.type(z)}"
        product = np.einsum("i{},i{}->i{}".format(*terms), x, y)
        return f"vector.contract {notes} {a}, {b}, {c} : {types}", product + z

    def case(self):
        a, x = self.read(self.shape())
        steps = [self.elementwise, self.transpose, self.reshape, self.shuffle, self.part]
        for _ in range(self.random.randint(1, 4)):
            if abs(x).max(initial=0) < 1000 and prod(x.shape[1:]) < 100:
                a, x = self.define(*self.random.choice([*steps, self.reduce, self.contract])(a, x))
        expected, part, words, notes = self.transfer(x.shape[1:])
        part[...] = x[*map(slice, part.shape)]
        types = list(map(self.memref, self.arrays))
        is_affine = self.random.random() < 0.3
        lines = [
            *(f"%c{n} = arith.constant {n} : index" for n in range(2)),
            f"%pad = arith.constant {'2' if self.element[0] == 'i' else '2.0'} : {self.element}",
            f"%n = memref.dim %m0, %c0 : {types[0]}",
            "affine.for %i = 0 to %n {" if is_affine else "scf.for %i = %c0 to %n step %c1 {",
            *self.lines,
            f"vector.transfer_write {a}, {words} {notes} : {self.type(x)}, {types[-1]}",
            "}",
        ]
        return Case(_function(types, lines), self.arrays, expected)
