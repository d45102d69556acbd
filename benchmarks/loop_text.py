"""Writes a chain of contractions as the loops that a user of Numba or C would write.

A stage reads `t[ik] = a[nij] * b[njk]`, perhaps with `+ bias[k]` after it and `relu` before the
product. Indices that the target lacks are summed, except the batch index, whose loop is shared.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

C_TYPES = {"f": "float", "d": "double", "F": "float _Complex", "D": "double _Complex"}


class Reference(NamedTuple):
    name: str
    labels: str


class Stage(NamedTuple):
    target: Reference
    factors: list[Reference]
    bias: Reference | None
    relu: bool

    def summed(self, batch):
        labels = dict.fromkeys(label for factor in self.factors for label in factor.labels)
        return [label for label in labels if label not in self.target.labels + batch]


def parse_stage(text):
    target, *rest = (Reference(*found) for found in re.findall(r"(\w+)\[(\w*)\]", text))
    bias = rest.pop() if "+" in text else None
    return Stage(target, rest, bias, "relu" in text)


@dataclass(frozen=True)
class Chain:
    stages: list[Stage]
    arguments: dict[str, str]  # each one's labels; the last is the output
    sizes: dict[str, int]
    batch: str
    dtype: np.dtype

    @property
    def temporaries(self):
        return [stage.target for stage in self.stages if stage.target.name not in self.arguments]

    def is_per_item(self, stage):
        makers = {other.target.name: other for other in self.stages}
        return any(
            self.batch in labels or (name in makers and self.is_per_item(makers[name]))
            for name, labels in stage.factors
        )

    @property
    def flops(self):
        total = 0
        for stage in self.stages:
            summed = stage.summed(self.batch)
            labels = {*stage.target.labels, *summed, *self.batch * self.is_per_item(stage)}
            each = (6 if self.dtype.kind == "c" else 1) + bool(summed) * (
                1 + (self.dtype.kind == "c")
            )
            total += each * np.prod([self.sizes[label] for label in labels], dtype=float)
        return total

    def numba_sources(self):
        """Both natural loop orders, with run-time and with constant shapes."""
        return [
            _Numba(self, constant).source(order) for constant in (False, True) for order in _ORDERS
        ]

    def c_sources(self):
        return [_C(self).source(order) for order in _ORDERS]


_ORDERS = ("dot", "axpy")  # the sum innermost, or the target's last axis


class _Dialect:
    def __init__(self, chain):
        self.chain = chain

    def body(self, order):
        chain = self.chain
        lines = {True: [], False: []}
        for stage in chain.stages:
            lines[chain.is_per_item(stage)] += self.stage(stage, order)
        return lines[False] + self.nest(chain.batch, lines[True])

    def stage(self, stage, order):
        own = [label for label in stage.target.labels if label != self.chain.batch]
        summed = stage.summed(self.chain.batch)
        target = self.element(stage.target)
        product = " * ".join(map(self.element, stage.factors))
        start = self.element(stage.bias) if stage.bias else "zero"
        if order == "dot" or not summed or not own:
            total = self.nest(summed, [f"total += {product}{self.end}"])
            value = f"{self.maximum}(total, zero)" if stage.relu else "total"
            lines = [f"total = {start}{self.end}", *total, f"{target} = {value}{self.end}"]
            return self.nest(own, lines)
        lines = self.nest(own[-1:], [f"{target} = {start}{self.end}"])
        lines += self.nest(summed + own[-1:], [f"{target} += {product}{self.end}"])
        if stage.relu:
            lines += self.nest(own[-1:], [f"{target} = {self.maximum}({target}, zero){self.end}"])
        return self.nest(own[:-1], lines)

    def nest(self, labels, lines):
        for label in reversed(labels):
            lines = self.loop(label, _indented(lines))
        return lines


class _Numba(_Dialect):
    end, maximum = "", "max"

    def __init__(self, chain, constant):
        super().__init__(chain)
        self.extents = {
            label: chain.sizes[label] if constant and label != chain.batch else f"{name}.shape[{n}]"
            for name, labels in chain.arguments.items()
            for n, label in enumerate(labels)
        }

    def element(self, reference):
        return f"{reference.name}[{', '.join(reference.labels) or 0}]"

    def loop(self, label, lines):
        return [f"for {label} in range({self.extents[label]}):", *lines]

    def source(self, order):
        dtype = f"np.{self.chain.dtype}"
        lines = [f"zero = {dtype}(0)"]
        for name, labels in self.chain.temporaries:
            shape = ", ".join(str(self.extents[label]) for label in labels) or 1
            lines.append(f"{name} = np.empty(({shape},), {dtype})")
        head = f"def kernel({', '.join(self.chain.arguments)}):"
        return "\n".join([head, *_indented(lines + self.body(order))])


class _C(_Dialect):
    end, maximum = ";", "MAX"

    def element(self, reference):
        return reference.name + "".join(f"[{label}]" for label in reference.labels)

    def loop(self, label, lines):
        return [
            f"for (long {label} = 0; {label} < {self.chain.sizes[label]}; {label}++) {{",
            *lines,
            "}",
        ]

    def extents(self, labels):
        return "".join(f"[{self.chain.sizes[label]}]" for label in labels)

    def source(self, order):
        type = C_TYPES[self.chain.dtype.char]
        parameters = ", ".join(
            f"{type} (*restrict {name}){self.extents(labels[1:])}"
            for name, labels in self.chain.arguments.items()
        )
        lines = [f"{type} total, zero = 0;"]
        lines += [
            f"{type} {name}{self.extents(labels)};" for name, labels in self.chain.temporaries
        ]
        body = _indented(lines + self.body(order))
        return "\n".join([f"KERNEL({parameters}) {{", *body, "}"])


def _indented(lines):
    return ["    " + line for line in lines]
