"""Brings loops into the form that the planner takes.

That is a band of perfectly nested independent `for`s around a body without checks or jumps, whose
sums are carried values. Each step runs only where a glance at the function says that it may apply,
and is imported only then: the nests of an einsum arrive in that form, and need none of them.
"""

from __future__ import annotations

from functools import partial

from fmatic.ir import ops, remarks
from fmatic.ir.core import Function
from fmatic.opt.loops.licm import hoist
from fmatic.opt.loops.survey import Survey
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify

_DEEPEST = 4  # levels of one nest that are split at their edges, or fused


def prepare_nests(function: Function, widest: int = 64, *, forwarding: bool = True) -> None:
    """Rewrites the loops of `function` in place, for vectors of up to `widest` bytes.

    Without `forwarding`, a recurrence stays in memory, where a message can name its store and load.
    """
    survey = Survey(function)
    for applies, step in (
        (Survey.has_uncounted_loops, _count_loops),
        (Survey.has_little_vectors, _unroll_vectors),
        (Survey.has_obstacles, _remove_obstacles),
        (Survey.has_recovered_maps, partial(_reroll, widest=widest)),
        (Survey.has_branches, _remove_branches),
        (Survey.has_recurrences, _order_loops),
        (Survey.has_producers, _fuse),
        (Survey.sums_in_memory, _carry_sums),
        (Survey.selects_what_it_carries, _find_extremes),
        (Survey.has_long_sums, _block_sums),
        (lambda survey: forwarding and survey.reads_where_it_writes(), _forward_stores),
    ):
        if applies(survey):
            step(function)
            survey = Survey(function)
    if remarks.wanted() and ops.CHECK in survey.codes:
        from fmatic.opt.loops.checks.versioning import explain_checks

        explain_checks(function)


def _tidy(function: Function) -> None:
    promote_buffers(function)
    simplify(function)


def _count_loops(function: Function) -> None:
    from fmatic.opt.loops.canonical.counting import count_loops
    from fmatic.opt.loops.canonical.inductions import replace_inductions

    # An outer loop may count only once the loops inside it have final values that are formulas.
    for versioned in (False, True):
        hoist(function, guard=False)
        if ops.LOOP in Survey(function).codes:
            count_loops(function, versioned=versioned)
            simplify(function)
        if replace_inductions(function):
            simplify(function)
        if not Survey(function).has_uncounted_loops():
            break


def _unroll_vectors(function: Function) -> None:
    from fmatic.opt.loops.canonical.unrolling import unroll_vectors

    if unroll_vectors(function):
        simplify(function)
        _tidy(function)


def _remove_obstacles(function: Function) -> None:
    from fmatic.opt.loops.checks.invariants import lift_invariants
    from fmatic.opt.loops.checks.peeling import split_edges
    from fmatic.opt.loops.checks.range_folding import decide_by_ranges
    from fmatic.opt.loops.checks.versioning import version_loops

    hoist(function, guard=False)
    if decide_by_ranges(function):
        simplify(function)
    for _ in range(_DEEPEST - 1):
        if not split_edges(function):
            break
        decide_by_ranges(function)
        simplify(function)
    lift_invariants(function)
    if version_loops(function):
        simplify(function)


def _reroll(function: Function, widest: int) -> None:
    from fmatic.opt.loops.canonical.rerolling import reroll_loops

    if reroll_loops(function, widest):
        simplify(function)


def _remove_branches(function: Function) -> None:
    from fmatic.opt.loops.canonical.unswitching import drop_entry_tests, unswitch

    if drop_entry_tests(function):
        simplify(function)
    hoist(function, guard=False)
    if unswitch(function):
        simplify(function)


def _remove_new_branches(function: Function) -> None:
    if Survey(function).has_branches():
        _remove_branches(function)


def _order_loops(function: Function) -> None:
    from fmatic.opt.loops.canonical.distribution import distribute_loops
    from fmatic.opt.loops.canonical.interchange import sink_summed_loops

    hoist(function, guard=False)
    if distribute_loops(function) | sink_summed_loops(function):
        simplify(function)


def _fuse(function: Function) -> None:
    from fmatic.opt.loops.canonical.array_contraction import shrink_buffers
    from fmatic.opt.loops.canonical.fusion import fuse_loops

    levels = 0
    while levels < 2 * _DEEPEST and fuse_loops(function):
        levels += 1
    if levels:
        shrink_buffers(function)
        simplify(function)
        _tidy(function)


def _carry_sums(function: Function) -> None:
    from fmatic.opt.loops.canonical.unrolling import unroll_accumulating
    from fmatic.opt.loops.reductions.promotion import carry_accumulators, merge_twins

    if unroll_accumulating(function):
        simplify(function)
        _unroll_vectors(function)
    if carry_accumulators(function):
        _tidy(function)
        if merge_twins(function):
            simplify(function)
        _remove_new_branches(function)


def _find_extremes(function: Function) -> None:
    from fmatic.opt.loops.reductions.extremes import find_extremes

    if find_extremes(function):
        simplify(function)


def _forward_stores(function: Function) -> None:
    from fmatic.opt.loops.canonical.store_forwarding import forward_stores

    if forward_stores(function):
        simplify(function)


def _block_sums(function: Function) -> None:
    from fmatic.opt.loops.reductions.blocked_sums import block_long_sums

    if block_long_sums(function):
        simplify(function)
        _remove_new_branches(function)
