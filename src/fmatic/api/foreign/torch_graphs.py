"""What the node for a call does in a graph of `torch.compile`, on real tensors or on fake ones."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.exc import unimplemented
from torch._subclasses.fake_tensor import is_fake

from fmatic.api.call.callee import Arguments, Callee, Keywords
from fmatic.ir.errors import CompileError
from fmatic.ir.trees import leaves

# Dynamo drops a graph when a function that it was made for is gone.
_functions: WeakValueDictionary[int, Callee] = WeakValueDictionary()


def announced(function: Callee) -> int:
    _functions[id(function)] = function
    return id(function)


def _call(number: int, args: Arguments, kwargs: Keywords) -> Any:
    function = _functions[number]
    tensors = [x for x in leaves(args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    if not any(map(is_fake, tensors)):
        return function(*args, **kwargs)
    try:
        if not all(x.is_cpu or x.is_cuda for x in tensors):
            raise TypeError("a tensor is neither on the CPU nor on a GPU of NVIDIA's")
        return function(*args, **kwargs)
    except (CompileError, TypeError, ValueError) as error:
        reason = f"{function!r} cannot be an operator here: {error}"
    # The graph ends before the call, which then runs as usual.
    return unimplemented(gb_type="A call of fmatic", context="", explanation=reason, hints=[])


call = torch.compiler.disable(_call)
