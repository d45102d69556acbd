"""The call path, which serves each call that is unlike any before it.

    request = function.bind(call)               # finds the arrays, numbers and constants
    decision = function.decide(request, device)   # a routine to run, or a function to hand over to
    ...                                         # the device runs that

Drop-ins, kernels and `Compiled` differ only in their `bind` and `decide`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.call.callee import Callee, Convention, Device
from fmatic.api.call.host import Host, specialisation_of
from fmatic.api.call.request import Handover, Operand, Request
from fmatic.api.foreign import dynamo
from fmatic.api.foreign.libraries import example, intervention, library_of
from fmatic.ir.errors import CompileError
from fmatic.late import Late
from fmatic.runtime.arrays import has_device_array
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.api.call import gpu
    from fmatic.report import explaining
    from fmatic.report.report import Report
else:
    gpu, explaining = Late("fmatic.api.call.gpu"), Late("fmatic.report.explaining")


class Function(Callee):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_tracing():
            return dynamo.traced(self, args, kwargs)
        if self.gpu_servers and (server := self.gpu_servers.find(args, kwargs)):
            return server(args, kwargs)
        if has_device_array((*args, *kwargs.values())):
            return gpu.serve(self, args, kwargs, intervention)
        if library := library_of(args, kwargs):
            return library.serve(self, args, kwargs)
        self.follow([*args, *kwargs.values()])
        try:
            return Host(self).serve(self.bind(Call(args, kwargs)))
        except CompileError as error:
            raise error.for_user() from error.__cause__


class DropIn(Function):
    """A function of NumPy's, compiled wherever that is faster. A subclass supplies `decide`."""

    convention: Convention

    def __init__(self, convention: Convention, summary: str) -> None:
        super().__init__()
        self.convention = convention
        self.__wrapped__ = convention.reference
        self.__module__, _, self.__name__ = f"fmatic.{convention.name}".rpartition(".")
        self.__qualname__ = self.__name__
        self.__doc__ = summary

    def __repr__(self) -> str:
        return f"<fmatic.{self.convention.name}>"

    def bind(self, call: Call) -> Request:
        """The operands, and then any `out`. Only lists and numbers are converted."""
        args = tuple(call.args)
        operands = [Operand(f"x{n}", n, args[n]) for n in self.convention.operand_places(args)]
        for operand in operands:
            if type(operand.given) in _PLAIN_DATA or isinstance(operand.given, np.number):
                operand.convert(np.asarray)
        out, path = self.convention.out(args, call.kwargs)
        return Request(call, operands + [Operand("out", path, out, True)] * (out is not None))

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """Why this call would go to NumPy, or else a report on code for its very shapes."""
        if has_device_array((*args, *kwargs.values())):
            return gpu.explain(self, self.convention.name, args, kwargs)
        call = Call([*map(example, args)], {name: example(x) for name, x in kwargs.items()})
        target, name = host_target(), self.convention.name
        decision = Device(self, target).decided(call)
        if isinstance(decision, Handover):
            return explaining.explain_handover(name, decision.reason)
        assert target is not None
        routine = decision.routine
        code = specialisation_of(routine, target)
        if code.tuner:
            code.tuner.ahead_of_calls([operand.value for operand in decision.operands])
        return explaining.explain(
            routine.program, target, name=name, source=routine.source, settled=code.settled()
        )


_PLAIN_DATA = (list, tuple, int, float, complex)
