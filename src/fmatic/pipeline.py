"""The whole compiler: IR in, machine code out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fmatic.codegen.generate import generate
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Function, Module
from fmatic.ir.types import PTR
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.opt.loops.licm import hoist
from fmatic.opt.loops.reductions.pair_products import pair_products
from fmatic.opt.loops.reductions.recurrences import unroll_recurrences
from fmatic.opt.lowering.conditions import split_conditions
from fmatic.opt.lowering.convention import lower_convention
from fmatic.opt.lowering.indices import shorten_index_tests
from fmatic.opt.lowering.legalise import legalise
from fmatic.opt.lowering.strength_reduction import reduce_strength
from fmatic.opt.maths.expand import expand_maths
from fmatic.opt.nests import prepare_nests
from fmatic.opt.scalar.inline import inline_calls
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.nans import mark_fitting_nans
from fmatic.opt.scalar.rounding import settle_rounding
from fmatic.opt.scalar.simplify import simplify
from fmatic.plan.planner import plan_loops

if TYPE_CHECKING:
    from fmatic.ir.signature import Signature
    from fmatic.machine.gpu import DevicePlan

# Whether to verify the IR and check each register allocation. The tests turn it on.
self_checks = False


def compile_module(source: Module, target: Target) -> MachineCode:
    """Leaves `source` as it was."""
    return emit(optimise(source, target), target)


def optimise(source: Module, target: Target, *, threaded: Signature | None = None) -> Module:
    """A copy of `source` with its rounding settled and its loops planned.

    For code that may use threads, `threaded` is the signature by which Python calls it.
    """
    module = Module({name: clone_function(f) for name, f in source.functions.items()})
    _verify(module)
    inline_calls(module)
    for function in list(module.functions.values()):
        _prepare(function, target)
        outlined = _outlined(function, module, threaded) if threaded else []
        for part in (function, *outlined):
            _plan(part, target)
    _verify(module)
    return module


def _prepare(function: Function, target: Target) -> None:
    promote_buffers(function)
    simplify(function)
    if is_gpu := target.architecture == "ptx":
        from fmatic.plan.gpu.sums import keep_sums_unblocked, write_out_ways

        write_out_ways(function.body)
        simplify(function)

        keep_sums_unblocked(function)
    else:
        pair_products(function, target)
    prepare_nests(function, target.vector_sizes[-1], forwarding=not is_gpu)
    settle_rounding(function, target)


def _outlined(function: Function, module: Module, signature: Signature) -> list[Function]:
    from fmatic.ir.parameters import result_pointers
    from fmatic.opt.loops.outlining import outline_parallel_loops

    results = result_pointers(signature, function) if function.name == signature.name else ()
    return outline_parallel_loops(function, module, results)


def _plan(function: Function, target: Target) -> None:
    expand_maths(function)
    if target.architecture != "ptx":
        mark_fitting_nans(function)
        plan_loops(function, target)
        unroll_recurrences(function)
    simplify(function, planned=True)


def emit(module: Module, target: Target) -> MachineCode:
    """Machine code for `module` as it stands, which this uses up."""
    if target.architecture == "ptx":
        from fmatic.targets.ptx.module import ptx_code

        exported = [function for function in module.functions.values() if function.exported]
        return ptx_code([_plan_for_gpu(function, target) for function in exported], target)
    lower_convention(module)
    for function in module.functions.values():
        legalise(function, target)
        hoist(function, target)
        shorten_index_tests(function)
        reduce_strength(function, target)
        split_conditions(function)
    _verify(module)
    return generate(module, target, check=self_checks)


def _plan_for_gpu(function: Function, target: Target) -> DevicePlan:
    from fmatic.machine.gpu import DevicePlan
    from fmatic.plan.gpu.planner import plan_kernels

    if all(param.type is not PTR for param in function.params):
        lower_convention(alone := Module({function.name: function}))
        legalise(function, target)
        return DevicePlan(function, [], (), alone.sites)
    hoist(function, guard=False)
    plan = plan_kernels(function)
    for kernel in plan.kernels:
        promote_buffers(kernel.function)
        simplify(kernel.function)
        legalise(kernel.function, target)
        _verify(Module({function.name: kernel.function}))
    return plan


def _verify(module: Module) -> None:
    if self_checks:
        from fmatic.ir.verify import verify

        verify(module)
