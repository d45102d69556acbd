"""Seeded random kernels that take views and copies in every layout, and then write through them.

Each statement is tried on the arguments as it is chosen, so it fits their shapes. All values are
small whole numbers, which no order of operations rounds.
"""

import random

import numpy as np

from tests.harness.numpy_calls import LAYOUTS

# On both sides of 1, of the greatest stride that is compiled in, and of the greatest extent.
EXTENTS = (1, 2, 3, 4, 6, 63, 66, 96, 97, 98, 128, 130)
_MOST_ELEMENTS = 60_000
_ARRAYS = ("a", "b", "c")


def random_view_kernel(seed):
    """The text of a function `f`, and a function that makes arguments for it.

    That takes a number: 0 gives those that it was written for, and others change the layouts, the
    integers or the sizes, so that one kernel meets calls that share its types.
    """
    source = random.Random(f"views {seed}")
    shape = [source.choice(EXTENTS[: source.choice([5, 12])]) for _ in range(2)]
    shape = source.choice([shape, shape, shape[:1], [source.choice([1, 2, 3]), *shape]])
    layouts = [source.choice([*LAYOUTS, "C", "C"]) for _ in range(2)]

    def arguments(variant=0):
        other = random.Random(variant + seed)
        extents = [n + (variant == 3 and n > 96) * other.choice([1, 2]) for n in shape]
        names = [other.choice([*LAYOUTS]) for _ in layouts] if variant == 2 else layouts
        values = np.random.default_rng(seed).integers(-4, 5, (2, *extents)).astype(float)
        a, b = (LAYOUTS[name](x) for name, x in zip(names, values, strict=True))
        return a, b, other.choice([0, 1, 2, 3]) if variant else 1

    writer = _Writer(source, arguments)
    for _ in range(source.randint(3, 8)):
        writer.add_statement()
    returned = source.sample(writer.names, source.randint(1, 3))
    lines = ["def f(a, b, k):", *writer.lines, f"return {', '.join(returned)}"]
    return "\n    ".join(lines) + "\n", arguments


class _Writer:
    def __init__(self, source, arguments):
        self.random, self.arguments = source, arguments
        self.lines, self.names = ["c = a + b"], list(_ARRAYS)
        self.values = self._run(self.lines)

    def _run(self, lines, k=1):
        values = dict(zip("ab", self.arguments(), strict=False), k=k, np=np)
        exec("\n".join(lines), values)
        return values

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def add_statement(self):
        """The first that NumPy takes on all paths, and that leaves arrays of a modest size."""
        while True:
            new = f"v{len(self.names)}"
            lines = self.statement(new)
            try:
                values, *others = (self._run(self.lines + lines, k) for k in (1, 0, 2))
            except (IndexError, ValueError):
                continue
            names = self.names + [new] * (new in values)
            arrays = [values[name] for name in names]
            is_alike = all(np.ndim(x.get(new)) == np.ndim(values.get(new)) for x in others)
            if is_alike and all(np.ndim(x) and x.size < _MOST_ELEMENTS for x in arrays):
                self.lines, self.names, self.values = self.lines + lines, names, values
                return

    def name(self):
        return self.pick(*self.names, self.names[-1])

    def statement(self, new):
        x, y = self.name(), self.name()
        return self.pick(
            lambda: [f"{new} = {self.derived(x)}"],
            lambda: [f"{new} = {self.derived(x)}"],
            lambda: [f"{new} = {self.reshaped(x)}", f"{self.pick(new, x)} += 1"],
            lambda: [self.write(x)],
            lambda: [self.write(x)],
            lambda: [f"{new} = {self.derived(x)} if k > {self.pick(0, 1)} else {self.derived(y)}"],
            lambda: [f"{new} = {x}", "for i in range(k):", f"    {new} = {self.stepped(new)}"],
        )

    def stepped(self, x):
        return self.pick(f"{x}[1:]", f"{x}[::-1]", f"{x} + 1", f"{x}[1:] - {x}[:-1]", f"{x}.T")

    def subscript(self, x):
        parts = [
            "1:",
            ":-1",
            "::2",
            "::-1",
            ":1",
            "-1:",
            "95:",
            ":97",
            "k:",
            ":k",
            "k:k + 1",
            ":",
            ":",
        ]
        items = [self.pick(*parts, "0", "-1", "None") for _ in range(self.values[x].ndim)]
        return f"{x}[{', '.join(items)}]"

    def reshaped(self, x):
        order = self.pick("'C'", "'C'", "'F'", "'A'")
        return self.pick(
            f"{x}.ravel()", f"{x}.reshape(-1)", f"{x}.reshape(2, -1)", f"{x}.reshape(-1, 3)",
            f"{x}.reshape({x}.shape[::-1], order={order})", f"{x}.ravel({order})",
            f"{x}.ravel('K')",
            f"{x}.reshape(len({x}), -1)", f"np.ascontiguousarray({x})", f"{x}.T.reshape(-1)",
            f"np.asarray({x}, order={order})", lambda: f"{self.subscript(x)}.reshape(-1)",
            lambda: f"{self.subscript(x)}.ravel()",
        )  # fmt: skip

    def derived(self, x):
        y = self.name()
        return self.pick(
            lambda: self.subscript(x), lambda: self.subscript(x), lambda: self.reshaped(x),
            lambda: f"{self.subscript(x)} - {self.subscript(y)}", f"{x}.T", f"{x}.T * 2",
            f"{x} - {y}", f"{x} + {y}.T", f"{x}.copy()", f"np.copy({x})", f"{x}.astype(float)",
            f"np.moveaxis({x}, 0, -1)", f"{x}.squeeze()", f"np.flip({x})", f"{x}.sum(0)",
            f"np.where({x} > 0, {x}, {y})", f"np.zeros_like({x})", f"np.stack(({x}, {y}), -1)",
            f"np.concatenate(({x}, {y}))", f"np.roll({x}, 1, 0)", f"{x}.cumsum(-1)",
            f"{x}[..., np.array([0, -1])]", f"{x}.flatten()",
        )  # fmt: skip

    def write(self, x):
        y = self.name()
        return self.pick(
            f"{x} += 1", f"{x}[-1] = 7", f"{x}[...] = {y}", f"{x} -= {y}",
            lambda: f"{self.subscript(x)} = {self.subscript(y)}",
            lambda: f"{self.subscript(x)} += {self.subscript(y)}",
            f"for value in {x}.flat: {y}[(-1,) * {y}.ndim] = value + 1",
        )  # fmt: skip
