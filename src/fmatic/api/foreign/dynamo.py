"""What `torch.compile` traces in place of a call. It must not follow one into the compiler.

A call of tensors and plain values becomes one node of the graph, in which an operator is traced.
Any other call is left out of the graph. Dynamo interprets `traced` itself, so that stays simple.
"""

from __future__ import annotations

import sys
from typing import Any

from fmatic import late
from fmatic.api.call.callee import Arguments, Callee, Keywords

_GRAPHS = "fmatic.api.foreign.torch_graphs"


def is_tracing() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())


def define_operator() -> None:
    """If PyTorch is loaded. It cannot load a saved graph whose operators it does not know."""
    if hasattr(sys.modules.get("torch"), "export"):
        late.module("fmatic.api.foreign.torch_operators")


def traced(function: Callee, args: Arguments, kwargs: Keywords) -> Any:
    torch, values = sys.modules["torch"], _leaves((*args, *kwargs.values()))
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    plain = [x for x in values if x is None or x is ... or isinstance(x, (int, float, str))]
    if not tensors or len(tensors) + len(plain) < len(values):
        return torch.compiler.disable(_called)(function, args, kwargs)
    number = _announced(function)  # before Dynamo sees `_node`
    return _node(number, args, kwargs)


def _node(number: int, args: Arguments, kwargs: Keywords) -> Any:
    return sys.modules[_GRAPHS].call(number, args, kwargs)


def _leaves(tree: object) -> list[object]:
    if type(tree) is tuple or type(tree) is list:
        return [leaf for item in tree for leaf in _leaves(item)]
    return [tree]


def _called(function: Callee, args: Arguments, kwargs: Keywords) -> Any:
    return function(*args, **kwargs)


def _announced(function: Callee) -> int:
    sys.modules["torch"].compiler.allow_in_graph(_node)
    number: int = late.module(_GRAPHS).announced(function)
    return number


# What `torch.compiler.assume_constant_result` does: Dynamo runs it, and does not look inside.
vars(_announced)["_dynamo_marked_constant"] = True
