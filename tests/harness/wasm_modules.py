"""Random WebAssembly modules that end, and whose every bit the specification fixes."""

import random

from tests.harness.wasm_instructions import NUMERIC, edge_values, literal, may_trap

TYPES = ("i32", "i64", "f32", "f64", "v128")
PAGE = 1 << 16
# The addresses that loops start from: apart, overlapping, and running off either end.
ARGUMENTS = [(4096, 8214), (4100, 4126), (PAGE - 40, 4127), (512, PAGE - 34), (8, 30), (-8, 30)]

_PER_TYPE = 3  # locals
_FUNCTIONS = 3
_ROWS = {type: [row for row in NUMERIC.values() if row.result_type == type] for type in TYPES}
_LOADS = {
    "i32": ["load", "load8_s", "load8_u", "load16_s", "load16_u"],
    "i64": ["load", "load8_s", "load16_u", "load32_s", "load32_u"],
    "f32": ["load"],
    "f64": ["load"],
    "v128": ["load", "load32_zero", "load64_zero"]
    + [f"load{bits}_splat" for bits in (8, 16, 32, 64)]
    + [f"load{shape}_{sign}" for shape in ("8x8", "16x4", "32x2") for sign in "su"],
}
_STORES = {"i32": ["store", "store8", "store16"], "i64": ["store", "store8", "store32"]}
_MIXED = "(param i32 i32 f64 v128) (result i64 v128)"


def _without_nans(shape):
    """A NaN's payload is free, so each that arithmetic makes becomes zero."""
    type = "v128" if "x" in shape else shape
    test = f"({shape}.eq (local.get 0) (local.get 0))"
    vector, scalar = (
        f"(v128.and (local.get 0) {test})",
        f"(select (local.get 0) ({type}.const 0) {test})",
    )
    return f"(func ${shape} (param {type}) (result {type}) {vector if 'x' in shape else scalar})"


def random_module(seed, statements=8):
    """It exports `main(i32, i32) -> i64`, which leaves its locals and the globals in `memory`."""
    generator = _Generator(random.Random(seed))
    functions = [generator.function(number, statements) for number in range(_FUNCTIONS)]
    variables = [f"(global ${type} (mut {type}) {generator.constant(type)})" for type in TYPES]
    saves = [f"({t}.store (i32.const {16 * n}) (global.get ${t}))" for n, t in enumerate(TYPES)]
    return f"""(module (memory (export "memory") 1 3) {" ".join(variables)}
      {" ".join(map(_without_nans, ("f32", "f64", "f32x4", "f64x2")))} {" ".join(functions)}
      (func (export "main") (param i32 i32) (result i64)
        (call $f{_FUNCTIONS - 1} (local.get 0) (local.get 1) (f64.const 2) (global.get $v128))
        (global.set $v128) {" ".join(saves)}))"""


class _Generator:
    def __init__(self, source):
        self.random = source
        self.choice = source.choice
        self.labels = []  # of the blocks that take no values
        self.counters = []
        self.names = 0
        self.callable = 0

    def chance(self, probability):
        return self.random.random() < probability

    def function(self, number, statements):
        self.callable = number
        names = [(f"${type}_{n}", type) for type in TYPES for n in range(_PER_TYPE)]
        declared = [f"(local {name} {type})" for name, type in names]
        declared += [f"(local $counter{n} i32)" for n in range(4)]
        given = enumerate(("i32_0", "i32_1", "f64_0", "v128_0"))
        start = [f"(local.set ${name} (local.get {n}))" for n, name in given]
        body = [self.statement(3) for _ in range(statements)]
        saves = [
            f"({type}.store (i32.const {128 + 256 * number + 16 * n}) (local.get {name}))"
            for n, (name, type) in enumerate(names)
            if self.chance(0.7)
        ]
        return (
            f"(func $f{number} {_MIXED} {' '.join(declared + start + body + saves)} {self.both()})"
        )

    def both(self):
        return f"{self.value('i64', 1)} {self.value('v128', 1)}"

    def constant(self, type):
        if self.chance(0.5) and type != "v128":
            return f"({type}.const {self.random.randrange(-4, 40)})"
        shape = self.choice(["i16", "i32", "f32", "f64"]) if type == "v128" else type
        return literal(type, b"".join(self.choice(edge_values(shape)).tobytes() for _ in range(8)))

    def local(self, type):
        return f"${type}_{self.random.randrange(_PER_TYPE)}"

    def address(self, depth):
        """With its offset. Most are in bounds, and many move with a loop."""
        offset = self.choice([0, 0, 4, 16, 1024]) if self.chance(0.995) else (1 << 32) - 8
        if self.counters and self.chance(0.7):
            base = self.choice(["(local.get 0)", "(local.get 1)", "(i32.const 2048)"])
            step = self.choice([1, 4, 4, 8, 16, -4])
            travel = f"(i32.mul (local.get {self.choice(self.counters)}) (i32.const {step}))"
            return f"offset={offset}", f"(i32.add {base} {travel})"
        mask = 0xFF if self.chance(0.98) else 2 * PAGE - 1
        return f"offset={offset}", f"(i32.and {self.value('i32', depth)} (i32.const {mask}))"

    def value(self, type, depth):
        if depth <= 0:
            if self.chance(0.3):
                return self.constant(type)
            return (
                f"(global.get ${type})" if self.chance(0.1) else f"(local.get {self.local(type)})"
            )
        kinds = [self.numeric] * 5 + [self.load] * 3 + [self.chosen, self.value]
        return self.choice(kinds)(type, depth - 1)

    def numeric(self, type, depth):
        row = self.choice(_ROWS[type])
        while may_trap(row.name) and self.chance(0.9):
            row = self.choice(_ROWS[type])
        text = f"({row.text} {' '.join(self.value(t, depth) for t in row.operand_types)})"
        return f"(call ${row.name.partition('.')[0]} {text})" if row.quietens else text

    def load(self, type, depth):
        offset, address = self.address(depth)
        if type == "v128" and self.chance(0.2):
            bits = self.choice([8, 16, 32, 64])
            return f"(v128.load{bits}_lane {offset} 1 {address} {self.value(type, depth)})"
        return f"({type}.{self.choice(_LOADS[type])} {offset} {address})"

    def chosen(self, type, depth):
        a, b, test = self.value(type, depth), self.value(type, depth), self.test(depth)
        return self.choice(
            [
                f"(select {a} {b} {test})",
                f"(if (result {type}) {test} (then {a}) (else {b}))",
                f"(block (result {type}) (drop (br_if 0 {a} {test})) {b})",
                f"(block (result {type}) {a} {test} (if (param {type}) (result {type})"
                f" (then (local.set {self.local(type)}) (br 0 {b}))))",
                f"(local.tee {self.local(type)} {a})",
            ]
        )

    def test(self, depth):
        return f"(i32.and {self.value('i32', depth)} (i32.const {self.choice([1, 3, -1])}))"

    def statements(self, depth):
        return " ".join(self.statement(depth) for _ in range(self.random.randint(1, 3)))

    def statement(self, depth):
        kinds = [self.assign] * 4 + [self.store] * 4 + [self.other]
        kinds += [self.leave] * bool(self.labels)
        kinds += [self.block, self.branch, self.loop, self.loop] * (depth > 0)
        return self.choice(kinds)(depth - 1)

    def assign(self, _):
        type = self.choice(TYPES)
        place = f"global.set ${type}" if self.chance(0.15) else f"local.set {self.local(type)}"
        return f"({place} {self.value(type, 2)})"

    def store(self, _):
        type, (offset, address) = self.choice(TYPES), self.address(1)
        verb = self.choice(_STORES.get(type, ["store"]))
        if type == "v128" and self.chance(0.3):
            verb, offset = f"store{self.choice([8, 16, 32, 64])}_lane", f"{offset} 1"
        return f"({type}.{verb} {offset} {address} {self.value(type, 2)})"

    def other(self, _):
        start, source, length = (self.address(0)[1] for _ in range(3))
        kinds = [
            f"(memory.copy {start} {source} {length})",
            f"(memory.fill {start} {source} {length})",
            f"(local.set {self.local('i32')} (i32.add (memory.grow {self.test(0)}) (memory.size)))",
        ]
        if self.callable:
            arguments = f"{start} (local.get 1) {self.value('f64', 1)} {self.value('v128', 1)}"
            call = f"(call $f{self.random.randrange(self.callable)} {arguments})"
            kinds += [f"{call} (local.set $v128_1) (local.set $i64_1)"] * 6
        return self.choice(kinds)

    def leave(self, _):
        targets = " ".join(self.choice(self.labels) for _ in range(self.choice([1, 3, 20])))
        ends = [f"(br_table {targets} {self.value('i32', 1)})"] * 6
        ends += [f"(return {self.both()})", "(unreachable) (block (br 0)) (drop)"]
        if self.chance(0.5):
            return f"(br_if {self.choice(self.labels)} {self.test(1)})"
        return f"(if {self.test(1)} (then {self.choice(ends)}))"

    def labelled(self, depth):
        self.names += 1
        self.labels.append(f"$label{self.names}")
        body = self.statements(depth)
        return self.labels.pop(), body

    def block(self, depth):
        return "(block {} {})".format(*self.labelled(depth))

    def branch(self, depth):
        label, body = self.labelled(depth)
        return f"(if {label} {self.test(1)} (then {body}) (else {self.statements(depth)}))"

    def loop(self, depth):
        counter, step = f"$counter{len(self.counters)}", self.choice([1, 1, 2])
        self.counters.append(counter)
        body = self.block(depth) if self.chance(0.3) else self.statements(depth)
        self.counters.pop()
        bound = self.choice(["(i32.const 6)", "(i32.and (local.get 1) (i32.const 30))"])
        following = f"(local.tee {counter} (i32.add (local.get {counter}) (i32.const {step})))"
        start = f"(local.set {counter} (i32.const 0))"
        if self.chance(0.5):
            order = self.choice(["lt_s", "lt_u", "le_s"])
            return f"{start} (loop {body} (br_if 0 (i32.{order} {following} {bound})))"
        order = self.choice(["eq", "ge_s", "ge_u"])
        stop = f"(br_if 1 (i32.{order} (local.get {counter}) {bound}))"
        return f"{start} (block (loop {stop} {body} (drop {following}) (br 0)))"
