"""The passes that `fmatic opt` runs by name, in the order in which the compiler runs them."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.ir.core import Function, Module
from fmatic.machine.target import Target
from fmatic.opt.loops.canonical.counting import count_loops
from fmatic.opt.loops.canonical.fusion import fuse_loops
from fmatic.opt.loops.canonical.inductions import replace_inductions
from fmatic.opt.loops.checks.versioning import version_loops
from fmatic.opt.loops.licm import hoist
from fmatic.opt.loops.reductions.recurrences import unroll_recurrences
from fmatic.opt.lowering.convention import lower_convention
from fmatic.opt.lowering.indices import shorten_index_tests
from fmatic.opt.lowering.legalise import legalise
from fmatic.opt.lowering.strength_reduction import reduce_strength
from fmatic.opt.maths.expand import expand_maths
from fmatic.opt.nests import prepare_nests
from fmatic.opt.scalar.dce import remove_dead_code
from fmatic.opt.scalar.inline import inline_calls
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.rounding import settle_rounding
from fmatic.opt.scalar.simplify import simplify
from fmatic.plan.planner import plan_loops

Pass = Callable[[Module, Target], object]


def _targeted(step: Callable[[Function, Target], object]) -> Pass:
    return lambda module, target: [step(f, target) for f in module.functions.values()]


def _plain(step: Callable[[Function], object]) -> Pass:
    return _targeted(lambda function, _: step(function))


PASSES: dict[str, tuple[Pass, str]] = {
    "inline": (lambda module, _: inline_calls(module), "copy callees into their callers"),
    "promote": (_plain(promote_buffers), "turn small buffers into values"),
    "simplify": (_plain(simplify), "fold, number values and forward stores, exactly"),
    "dead": (_plain(remove_dead_code), "drop what nothing uses"),
    "count": (_plain(count_loops), "make a `for` of each `loop` that counts"),
    "inductions": (_plain(replace_inductions), "compute from the index what only steps"),
    "version": (_plain(version_loops), "guard a copy of a loop that needs no checks"),
    "fuse-loops": (_plain(fuse_loops), "merge neighbouring loops"),
    "nests": (_plain(prepare_nests), "all that prepares loops for the planner"),
    "rounding": (_targeted(settle_rounding), "form FMAs, and all else that flags allow"),
    "maths": (_plain(expand_maths), "expand elementary functions"),
    "plan": (_targeted(plan_loops), "vectorise, tile and unroll"),
    "recurrences": (_plain(unroll_recurrences), "unroll short scalar chains"),
    "convention": (lambda module, _: lower_convention(module), "lower checks and results to C's"),
    "legalise": (_targeted(legalise), "split and expand what the target lacks"),
    "hoist": (_targeted(hoist), "move what does not change out of loops"),
    "indices": (_plain(shorten_index_tests), "test each index with one comparison"),
    "strength": (_targeted(reduce_strength), "turn subscripts into moving pointers"),
}


def named_passes(names: str) -> list[Pass]:
    wanted = [name.strip() for name in names.split(",") if name.strip()]
    for name in wanted:
        if name not in PASSES:
            rows = (f"  {known:<12}{summary}" for known, (_, summary) in PASSES.items())
            raise ValueError("\n".join([f"there is no pass `{name}`. The passes are:", *rows]))
    return [PASSES[name][0] for name in wanted]
