"""Every pass, and the order in which they run.

To add one, write its function under `opt/`, give it a row here, and put a file test in
`tests/passes/NAME/`. `fmatic passes` lists this table, and `table.py` says what a row may hold.

The function rewrites IR in place, and returns whether it changed anything, which decides whether
the passes in its `then` run. `opt/loops/__init__.py` lists the tools for a pass on loops.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.opt.loops.survey import Survey
from fmatic.pipeline.table import Devices, Group, Pass, Row, named_rows, with_the_rest

_DEEPEST = 4  # levels of one nest that are peeled, or fused

# The passes that stand in several places.
MEM2REG = Pass(
    "mem2reg",
    "opt.scalar.mem2reg:promote_buffers",
    "turn small buffers into values",
    needs=frozenset({ops.BUFFER}),
)
SIMPLIFY = Pass(
    "simplify",
    "opt.scalar.simplify:simplify",
    "fold constants, number values (GVN), forward stores and drop dead code",
)
PROMOTE = Group([MEM2REG, SIMPLIFY], name="promote", summary="mem2reg, and then simplify")
LICM = Pass("licm", "opt.loops.licm:hoist", "move what does not change out of loops")
LEGALISE = Pass(
    "legalise",
    "opt.lowering.legalise:legalise",
    "split and expand what the target lacks",
    takes=("target",),
    required=True,
)
CONVENTION = Pass(
    "convention",
    "opt.lowering.convention:lower_convention",
    "lower checks, results and large buffers to what C has",
    whole_module=True,
    required=True,
)
# A test of the count around a loop would part the nest, so only the last LICM adds one.
LICM_WITHIN_NESTS = LICM.but(guard=False)
_COUNT = Pass(
    "count", "opt.loops.canonical.counting:count_loops", "make a `for` of each `loop` that counts"
)
_INDUCTIONS = Pass(
    "inductions",
    "opt.loops.canonical.inductions:replace_inductions",
    "compute induction variables from the loop's index",
)
_FOLD_RANGES = Pass(
    "ranges",
    "opt.loops.checks.range_folding:decide_by_ranges",
    "fold the comparisons and checks that the ranges of values decide",
)
_UNROLL_VECTORS = Pass(
    "unroll-vectors",
    "opt.loops.canonical.unrolling:unroll_vectors",
    "unroll the loops over little vectors, so that their elements become values",
).then(SIMPLIFY, PROMOTE)
_REMOVE_BRANCHES = Group(
    [
        Pass(
            "entry-tests",
            "opt.loops.canonical.unswitching:drop_entry_tests",
            "drop `if count > 0` from around a `for`",
        ).then(SIMPLIFY),
        LICM_WITHIN_NESTS,
        Pass(
            "unswitch",
            "opt.loops.canonical.unswitching:unswitch",
            "move a branch that a nest does not change out of it",
        ).then(SIMPLIFY),
    ],
    when=Survey.has_branches,
)


def _recover_counts(*, versioned: bool) -> Group:
    counting = Group([_COUNT.but(versioned=versioned), SIMPLIFY], when=Survey.has_while_loops)
    rows: list[Row] = [LICM_WITHIN_NESTS, counting, _INDUCTIONS.then(SIMPLIFY)]
    return Group(rows, when=Survey.has_uncounted_loops)


_REMOVE_CHECKS = Group(
    [
        LICM_WITHIN_NESTS,
        _FOLD_RANGES.then(SIMPLIFY),
        Group(
            [
                Pass(
                    "peel",
                    "opt.loops.checks.peeling:split_edges",
                    "take out the first or last iterations, where that decides a branch",
                ).then(_FOLD_RANGES, SIMPLIFY)
            ],
            times=_DEEPEST - 1,
        ),
        Pass(
            "invariants",
            "opt.loops.checks.invariants:lift_invariants",
            "move unchanging integer arithmetic out of a nest's branches, for a guard to use",
        ),
        Pass(
            "version",
            "opt.loops.checks.versioning:version_loops",
            "guard a copy of a nest that has no checks or overlaps",
        ).then(SIMPLIFY),
    ],
    when=Survey.has_obstacles,
)
_ORDER_LOOPS = Group(
    [
        Pass(
            "distribute",
            "opt.loops.canonical.distribution:distribute_loops",
            "split a loop in two, where one part holds the other back",
        ),
        Pass(
            "interchange",
            "opt.loops.canonical.interchange:sink_summed_loops",
            "move the loops that sum into an element inside those that choose it",
        ),
    ],
    then=[SIMPLIFY],
)
_FUSE_LOOPS = Group(
    [Pass("fuse-loops", "opt.loops.canonical.fusion:fuse_loops", "fuse producers into consumers")],
    when=Survey.has_producers,
    times=2 * _DEEPEST,
    then=[
        Pass(
            "contract-arrays",
            "opt.loops.canonical.array_contraction:shrink_buffers",
            "shrink a buffer to what one iteration uses",
        ),
        SIMPLIFY,
        PROMOTE,
    ],
)
_CARRY_SUMS = Group(
    [
        Pass(
            "unroll-sums",
            "opt.loops.canonical.unrolling:unroll_accumulating",
            "unroll a tiny loop that updates the same few elements again and again",
        ).then(SIMPLIFY, _UNROLL_VECTORS),
        Pass(
            "accumulators",
            "opt.loops.reductions.promotion:carry_accumulators",
            "keep in a value an element that a loop updates (register promotion)",
        ).then(
            PROMOTE,
            Pass(
                "twin-sums",
                "opt.loops.reductions.promotion:merge_twins",
                "merge carried values that are always equal",
            ).then(SIMPLIFY),
            _REMOVE_BRANCHES,
        ),
    ],
    when=Survey.sums_in_memory,
)

# The planner takes a band of perfectly nested independent `for`s, around a body without checks or
# jumps whose sums are carried values. An einsum arrives in that form, and runs none of these.
NESTS = Group(
    [
        # An outer loop may count only once the loops inside it have final values that are formulas.
        _recover_counts(versioned=False),
        _recover_counts(versioned=True),
        Group([_UNROLL_VECTORS], when=Survey.has_little_vectors),
        Group(
            [
                Pass(
                    "flags",
                    "opt.loops.canonical.flags:remove_flags",
                    "take out of a loop a flag that marks its first iteration, or a new extreme",
                ).then(SIMPLIFY)
            ],
            when=Survey.carries_flags,
        ),
        Group(
            [
                Pass(
                    "unit-strides",
                    "opt.loops.canonical.unit_strides:version_unit_strides",
                    "copy a loop for the case that a stride from the caller is 1",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.scales_an_index,
        ),
        _REMOVE_CHECKS,
        # At once, while the branches that a guard took for granted are those in front of the loop.
        Group(
            [
                Pass(
                    "speculate",
                    "opt.loops.canonical.speculation:speculate_loads",
                    "move loads out of a branch that only computes",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.has_branches,
            times=_DEEPEST,
        ),
        Group(
            [
                Pass(
                    "reroll",
                    "opt.loops.canonical.rerolling:reroll_loops",
                    "undo another compiler's unrolling and vectorising",
                    takes=("target",),
                ).then(SIMPLIFY)
            ],
            when=Survey.has_recovered_maps,
        ),
        _REMOVE_BRANCHES,
        Group(
            [
                Pass(
                    "sink-stores",
                    "opt.loops.canonical.store_sinking:sink_stores",
                    "store after a branch what both of its sides store",
                ).then(SIMPLIFY)
            ],
            when=Survey.stores_either_way,
        ),
        Group([LICM_WITHIN_NESTS, _ORDER_LOOPS], when=Survey.has_recurrences),
        Group(
            [
                Pass(
                    "pivots",
                    "opt.loops.canonical.pivots:split_at_pivots",
                    "split a loop at the one iteration that writes what all others read",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.may_have_pivots,
        ),
        _FUSE_LOOPS,
        _CARRY_SUMS,
        Group(
            [
                Pass(
                    "delays",
                    "opt.loops.canonical.delays:recompute_delays",
                    "compute again what one iteration only hands on to the next",
                ).then(SIMPLIFY)
            ],
            when=Survey.hands_values_on,
        ),
        Group(
            [
                Pass(
                    "extremes",
                    "opt.loops.reductions.extremes:find_extremes",
                    "turn `if x > m: m = x` into a reduction",
                ).then(SIMPLIFY)
            ],
            when=Survey.selects_what_it_carries,
        ),
        Group(
            [
                Pass(
                    "whole-sums",
                    "opt.loops.reductions.whole_sums:count_in_integers",
                    "add up small whole floats as integers, in any order",
                ).then(SIMPLIFY)
            ],
            when=Survey.may_count_in_floats,
        ),
        Group(
            [
                Pass(
                    "narrow-counts",
                    "opt.loops.reductions.narrow_counts:narrow_counts",
                    "count bytes in 16 bits, a strip at a time",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.carries_integers,
        ),
        Group(
            [
                Pass(
                    "parallel-sums",
                    "opt.loops.reductions.parallel_sums:split_parallel_sums",
                    "give each strip of a parallel loop its own sums, so that threads can share it",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.has_parallel_sums,
        ),
        Group(
            [
                Pass(
                    "block-sums",
                    "opt.loops.reductions.blocked_sums:block_long_sums",
                    "take long sums in blocks, to keep their error small",
                ).then(SIMPLIFY, _REMOVE_BRANCHES)
            ],
            when=Survey.has_long_sums,
        ),
        Group(
            [
                # On a GPU a recurrence stays in memory, where an error can name its store and load.
                Pass(
                    "forward-stores",
                    "opt.loops.canonical.store_forwarding:forward_stores",
                    "carry in registers what one iteration stores and the next few load",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.reads_where_it_writes,
        ),
        Group(
            [
                Pass(
                    "conditional-sums",
                    "opt.loops.reductions.conditional_sums:select_terms",
                    "add a zero where a sum's condition fails, so as not to wait for it",
                    on=Devices.CPU,
                ).then(SIMPLIFY)
            ],
            when=Survey.may_add_conditionally,
        ),
        Group(
            [
                Pass(
                    "reassociate",
                    "opt.loops.reductions.reassociation:reassociate",
                    "regroup integer operations, so that what a loop carries comes in last",
                    on=Devices.CPU,
                )
            ],
            when=Survey.carries_integers,
        ),
        Group(
            [
                Pass(
                    "report-checks",
                    "opt.loops.checks.versioning:explain_checks",
                    "tell `explain` of the checks that stay in their loops",
                )
            ],
            when=Survey.has_checks_to_report,
        ),
    ],
    name="nests",
    summary="all that prepares loops for the planner, from here to `report-checks`",
)

# From a front end's IR to planned loops.
OPTIMISING: list[Row] = [
    # First, since no other pass knows what its operations do to memory.
    Pass(
        "derive",
        "opt.derive.expand:expand_derivatives",
        "differentiate, in forward or reverse mode",
        needs=ops.DERIVING,
        required=True,
    ),
    Pass(
        "inline",
        "opt.scalar.inline:inline_calls",
        "copy callees into their callers",
        whole_module=True,
    ),
    PROMOTE,
    Pass(
        "write-out-sums",
        "plan.gpu.sums:write_out_sums",
        "carry each partial sum that the front end asked for",
        on=Devices.GPU,
    ).then(SIMPLIFY),
    Pass(
        "keep-sums-whole",
        "plan.gpu.sums:keep_sums_unblocked",
        "leave long sums for the GPU's planner to block",
        on=Devices.GPU,
    ),
    Pass(
        "pair-products",
        "opt.loops.reductions.pair_products:pair_products",
        "take sums of 16-bit products two terms at a time",
        needs=frozenset({ops.FCONVERT}),
        takes=("target",),
        on=Devices.CPU,
    ),
    NESTS,
    Pass(
        "reciprocals",
        "opt.scalar.reciprocals:use_reciprocals",
        "divide by approximate reciprocals and reciprocal roots, under `afn`",
        on=Devices.GPU,
    ).then(SIMPLIFY),
    Pass(
        "slp",
        "opt.scalar.slp:pack_lanes",
        "do on whole vectors the sums and products whose lanes are put together",
        needs=frozenset({ops.SHUFFLE, ops.INSERT}),
        takes=("target",),
        on=Devices.CPU,
    ).then(SIMPLIFY),
    # No pass after this one may change a bit, but for the order of sums that allow it.
    Pass(
        "rounding",
        "opt.scalar.rounding:settle_rounding",
        "form FMAs, and make every other choice that flags leave open",
        takes=("target",),
        needs=frozenset(x for x in ops.BY_NAME.values() if x.typing[0] == "F") - {ops.FMULADD},
        required=True,
    ),
    Pass(
        "outline",
        "opt.loops.outlining:outline_for_threads",
        "make functions of long independent loops, for threads to run",
        takes=("threaded",),
        whole_module=True,
    ),
    Group(
        [
            Pass(
                "recompute",
                "opt.loops.canonical.recomputation:recompute_temporaries",
                "compute a long temporary again where it is read (rematerialisation)",
                on=Devices.GPU,
            ).then(SIMPLIFY)
        ],
        times=_DEEPEST,
    ),
    # Before planning, so that the formulas are vectorised and priced like any other code.
    Pass(
        "maths",
        "opt.maths.expand:expand_maths",
        "expand elementary functions",
        needs=frozenset({ops.MATH}),
        required=True,
    ),
    Pass(
        "nans",
        "opt.scalar.nans:mark_fitting_nans",
        "find the roundings to bfloat16 that need no test for NaN",
        needs=frozenset({ops.FCONVERT}),
        on=Devices.CPU,
    ),
    Pass(
        "plan",
        "plan.planner:plan_loops",
        "schedule each nest: tile, vectorise, unroll and jam",
        takes=("target", "script", "verify"),
        on=Devices.CPU,
    ),
    Pass(
        "recurrences",
        "opt.loops.reductions.recurrences:unroll_recurrences",
        "unroll short scalar recurrences",
        on=Devices.CPU,
    ),
    SIMPLIFY.but(planned=True),
]

# From planned loops to what a CPU's back end selects.
LOWERING: list[Row] = [
    Pass(
        "branches",
        "opt.lowering.branches:restore_branches",
        "make branches of the selects that a loop would wait for (reverse if-conversion)",
        takes=("target",),
        needs=frozenset({ops.SELECT}),
    ),
    Pass(
        "polls",
        "opt.lowering.polls:insert_polls",
        "let Ctrl-C stop long loops and recursion, in code that Python calls",
        takes=("poll",),
        whole_module=True,
    ),
    CONVENTION,
    Pass(
        "divisions",
        "opt.lowering.divisions:divide_by_constants",
        "multiply by a reciprocal where an integer is divided by a constant",
        needs=frozenset({ops.SDIV, ops.SREM, ops.UDIV, ops.UREM}),
    ),
    LEGALISE,
    Pass(LICM.name, LICM.home, LICM.summary, takes=("target",)),
    Pass(
        "indices",
        "opt.lowering.indices:shorten_index_tests",
        "test each index with one comparison",
        needs=frozenset({ops.AND, ops.IF}),
    ),
    Pass(
        "strength",
        "opt.lowering.strength_reduction:reduce_strength",
        "turn subscripts into moving pointers (strength reduction)",
        takes=("target",),
        required=True,  # no CPU's selector takes `element`
    ),
    Pass(
        "thread-jumps",
        "opt.lowering.threading:thread_jumps",
        "jump from the halves of an `and` or `or` straight to the arms that they decide",
        needs=frozenset({ops.IF}),
    ),
    Pass(
        "conditions",
        "opt.lowering.conditions:split_conditions",
        "test the halves of a condition one after the other",
        needs=frozenset({ops.IF}),
    ),
]

# On a GPU, these run on each kernel that its planner makes.
GPU_LOWERING = with_the_rest([PROMOTE, LEGALISE], LOWERING)

# Where a name stands more than once, it means the first.
BY_NAME: dict[str, Row] = {}
for _row in named_rows([*OPTIMISING, *LOWERING]):
    BY_NAME.setdefault(_row.name, _row)
