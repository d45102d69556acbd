"""Seeded random C functions, which have no undefined behaviour."""

import random


class Jumps:
    """Random C whose control is tangled, but reducible."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.labels = 0

    def value(self):
        a, b = self.random.choices("abc", k=2)
        forms = [f"{a} + {b} * 3", f"k[{a} & 63] ^ {b}", f"({a} >> 2) + n", f"{a} < {b} ? n : {b}"]
        return f"({self.random.choice(forms)})"

    def test(self):
        return f"{self.value()} % {self.random.randint(2, 5)} == 1"

    def block(self, depth, exits):
        count = self.random.randint(1, 3)
        return "{" + " ".join(self.statement(depth, exits) for _ in range(count)) + "}"

    def statement(self, depth, exits):
        self.labels += 1
        i, kind = f"i{self.labels}", self.random.randrange(11 if depth else 4)

        def inner(*more):
            return self.block(depth - 1, [*exits, *more])

        loop = ("break", "continue")
        return [
            lambda: f"{self.random.choice('abc')} = {self.value()};",
            lambda: f"x[{self.value()} & 63] += {self.value()} & 255;",
            lambda: f"k[{self.value()} & 63] = {self.value()};",
            lambda: f"if ({self.test()}) {self.random.choice(exits)};",
            lambda: f"if ({self.test()} && {self.test()}) {inner()} else {inner()}",
            lambda: f"if ({self.test()} || {self.test()}) {inner()}",
            lambda: f"for (int {i} = 0; {i} < n; {i}++) {{ a += {i}; {inner(*loop)} }}",
            lambda: f"{{ unsigned {i} = b & 3; do {inner(*loop)} while ({i}--); }}",
            lambda: f"for (long {i} = n; {i} > 0; {i} -= 2) x[{i}] += x[{i} + (c & 3)];",
            lambda: f"{inner('goto ' + i)} {i}:;",
            lambda: f"switch ({self.value()} % 4) {{ case 0: {inner('break')} case 2: {inner()} }}",
        ][kind]()

    def function(self, name):
        body = " ".join(self.block(3, ["return a - c"]) for _ in range(2))
        start = "unsigned a = k[0], b = k[1], c = 5;"
        return f"long {name}(int n, int *k, double *x) {{ {start} {body} return a + b + c; }}\n"


class Loops:
    """Numerical loops over `x[n]`, `y[m]`, `a[n * m]`, `b[m * n]`, and `picks[m]`, all below n."""

    REALS = ("float", "double")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *options: self.random.choice(options)
        self.real = self.pick(*self.REALS)
        self.may_overlap = self.pick(False, True)
        self.whole = self.pick("int", "int", "long", "unsigned", "unsigned long", "short")
        self.indices = {}  # of the enclosing loops, by the extent that each stays below

    def index(self, extent):
        i = self.indices.get(extent)
        if i is None:
            return f"picks[{self.indices['m']}]" if extent == "n" else self.pick("0", "(m - 1)")
        odd = f"({extent} - 1 - {i})", f"({i} / 2)", f"(({i} + 1) % {extent})", f"({i} - !!{i})"
        return self.pick(*[i] * 12, *odd)

    def element(self):
        i, j = self.index("n"), self.index("m")
        places = [f"x[{i}]"] * 2 * ("n" in self.indices) + [f"y[{j}]"] * 2 * ("m" in self.indices)
        return self.pick(*places, f"a[{i} * m + {j}]", f"b[{j} * n + {i}]", f"x[{i}]")

    def number(self, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick(*[self.element()] * 8, "s", "0.375f")
        a, b, single = self.number(depth - 1), self.number(depth - 1), "f" * (self.real == "float")
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} * 0.3)", f"(-{a})",
            f"({a} / (1 + __builtin_fabs{single}({b})))", f"({a} < {b} ? {a} : {b})",
            f"__builtin_fma{single}({a}, {b}, {self.element()})", f"__builtin_floor({a})",
            f"({a} + {self.pick(*self.indices.values())})",
        )  # fmt: skip

    def statement(self):
        if len(self.indices) < 2 and self.random.random() < 0.4:
            return self.loop()
        update, test = self.pick("=", "+=", "-="), f"{self.number(0)} > {self.pick('0', '1.8')}"
        store = f"{self.element()} {update} {self.number()};"
        return self.pick(
            *[store] * 6, f"s {update} {self.number()};", f"if ({test}) {store}",
            f"if ({test}) {self.pick('break', 'continue', 'return s', 'k++')};", f"k += {test};",
            f"{self.element()} = {self.pick('0', self.element())};",
        )  # fmt: skip

    def loop(self):
        extent = self.pick(*(e for e in "nm" if e not in self.indices))
        i = self.indices[extent] = "ij"[extent == "m"]
        body = " ".join(self.statement() for _ in range(self.pick(1, 1, 2, 3)))
        del self.indices[extent]
        head = self.pick(
            *[f"{i} = 0; {i} < {extent}; {i}++"] * 4, f"{i} = 1; {i} + 1 < {extent}; {i}++",
            f"{i} = 0; {i} < {extent}; {i} += 2", f"{i} = {extent}; {i}--;",
            f"{i} = 0; {i} != {extent}; ++{i}",
        )  # fmt: skip
        return f"for ({self.whole} {head}) {{ {body} }}"

    def function(self, name):
        pointer = f"{self.real} *{'' if self.may_overlap else 'restrict '}"
        arrays = ", ".join(pointer + array for array in "xyab")
        body = " ".join(self.loop() for _ in range(self.pick(1, 1, 2)))
        head = f"{self.real} {name}({self.whole} n, {self.whole} m, {arrays}, const int *picks)"
        return f"{head} {{ {self.real} s = 1; int k = 0; {body} return s + k; }}\n"
