"""Runs the table of passes, and then a back end: IR in, machine code out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from fmatic.codegen.generate import generate
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Function, Module
from fmatic.ir.errors import CompileError, InternalError
from fmatic.ir.ops import Opcode
from fmatic.ir.types import PTR
from fmatic.late import load
from fmatic.machine.code import MachineCode
from fmatic.machine.target import Target
from fmatic.opt.loops.survey import Survey
from fmatic.pipeline import passes
from fmatic.pipeline.options import Options, default_options
from fmatic.pipeline.table import Devices, Group, Pass, Row, named_rows
from fmatic.plan.schedule.script import Script

if TYPE_CHECKING:
    from fmatic.machine.gpu import DevicePlan


def compile_module(source: Module, target: Target, options: Options | None = None) -> MachineCode:
    """Leaves `source` as it was."""
    return emit(optimise(source, target, options), target, options)


def optimise(source: Module, target: Target, options: Options | None = None) -> Module:
    """A copy of `source` with its rounding settled and its loops planned."""
    module = Module({name: clone_function(f) for name, f in source.functions.items()})
    run_passes(passes.OPTIMISING, module, target, options)
    return module


def emit(module: Module, target: Target, options: Options | None = None) -> MachineCode:
    """Machine code for `module` as it stands, which this uses up."""
    options = options or default_options()
    if target.architecture == "ptx":
        load("plan.gpu.refusals:refuse_host_work")(module)
        exported = [function for function in module.functions.values() if function.exported]
        script = Script(options.schedule)
        plans = [_plan_for_gpu(function, target, options, script) for function in exported]
        with _located("code generation", module):
            code: MachineCode = load("targets.ptx.module:ptx_code")(plans, target)
        return replace(code, schedule=script.finish())
    run_passes(passes.LOWERING, module, target, options)
    with _located("code generation", module):
        return replace(generate(module, target, check=options.verify), schedule=module.schedule)


@contextmanager
def _located(stage: str, subject: Function | Module) -> Iterator[None]:
    """Gives a fault in this stage a place in the user's source."""
    try:
        yield
    except (CompileError, MemoryError):
        raise
    except Exception as error:
        functions = subject.functions.values() if isinstance(subject, Module) else [subject]
        places = (op.location for function in functions for op in function.body.walk())
        raise InternalError(
            f"{stage} failed on this function: {type(error).__name__}: {error}",
            next(filter(None, places), None),
            "This is a fault in fmatic. Please report it, with the function and its arguments.",
        ) from error


def _plan_for_gpu(
    function: Function, target: Target, options: Options, script: Script
) -> DevicePlan:
    alone = Module({function.name: function})
    if all(param.type is not PTR for param in function.params):
        run_passes([passes.CONVENTION, passes.LEGALISE], alone, target, options)
        scalar: DevicePlan = load("machine.gpu:DevicePlan")(function, [], (), alone.sites)
        return scalar
    run_passes([passes.LICM_WITHIN_NESTS], alone, target, options)
    with _located("planning", function):
        plan: DevicePlan = load("plan.gpu.planner:plan_kernels")(function, script)
    for kernel in plan.kernels:
        run_passes(passes.GPU_LOWERING, Module({function.name: kernel.function}), target, options)
    return plan


def rows_named(names: Iterable[str]) -> list[Row]:
    try:
        return [passes.BY_NAME[name] for name in names]
    except KeyError as error:
        raise ValueError(
            f"there is no pass `{error.args[0]}`. The passes are:\n{listing()}"
        ) from None


def listing() -> str:
    return "\n".join(f"{name:<17}{row.summary}" for name, row in passes.BY_NAME.items())


def run_passes(
    rows: Sequence[Row], module: Module, target: Target, options: Options | None = None
) -> None:
    """Rewrites `module` in place."""
    options = options or default_options()
    rows_named(options.print_after)
    for row in rows_named(options.skip):
        if isinstance(row, Pass) and row.required:
            raise ValueError(f"`{row.name}` cannot be skipped: code cannot be generated without it")
    run = _Run(module, target, options)
    run.verify("the front end", module)
    for row in rows:
        if isinstance(row, Pass) and row.whole_module:
            run.row(row, module)
        else:
            for function in list(module.functions.values()):
                run.row(row, function)
    if run.script:
        module.schedule = run.script.finish()


class _Run:
    def __init__(self, module: Module, target: Target, options: Options) -> None:
        self.module = module
        self.options = options
        self.target = target
        self.script: Script | None = None  # once the planner has run
        self._idle_devices = Devices.CPU if target.architecture == "ptx" else Devices.GPU
        self._survey: Survey | None = None  # of a function that no pass has touched since
        self._codes: dict[Function | Module, set[Opcode]] = {}  # likewise
        self._printed: set[tuple[str, int]] = set()

    def rows(self, rows: Sequence[Row], subject: Function | Module) -> bool:
        changes = [self.row(row, subject) for row in rows]
        return any(changes)

    def row(self, row: Row, subject: Function | Module) -> bool:
        """Whether it changed anything, for those passes that say so."""
        if row.name in self.options.skip or not self._applies(row, subject):
            self._pass_over([row], subject)
            return False
        changed = self._group(row, subject) if isinstance(row, Group) else self._pass(row, subject)
        if row.name in self.options.print_after:
            self._print(row.name, subject)
        return changed

    def _applies(self, row: Row, subject: Function | Module) -> bool:
        if isinstance(row, Pass):
            if row.on is self._idle_devices or None in map(self._argument, row.takes):
                return False
            return not (row.needs and row.needs.isdisjoint(self._codes_in(subject)))
        if row.when is None:
            return True
        assert isinstance(subject, Function)
        if self._survey is None or self._survey.function is not subject:
            self._survey = Survey(subject)
        return row.when(self._survey)

    def _codes_in(self, subject: Function | Module) -> set[Opcode]:
        if subject not in self._codes:
            ops = subject.body.walk() if isinstance(subject, Function) else ()
            self._codes[subject] = {op.code for op in ops}
        return self._codes[subject]

    def _argument(self, name: str) -> object:
        if name == "script" and self.script is None:
            self.script = Script(self.options.schedule, threaded=bool(self.options.threaded))
        return getattr(self if name in ("target", "script") else self.options, name)

    def _group(self, group: Group, subject: Function | Module) -> bool:
        rounds = 0
        while rounds < group.times and self.rows(group.rows, subject):
            rounds += 1
        if rounds:
            self.rows(group.then, subject)
        else:
            self._pass_over(group.then, subject)
        return rounds > 0

    def _pass(self, row: Pass, subject: Function | Module) -> bool:
        self._survey, self._codes = None, {}
        arguments = [self._argument(name) for name in row.takes]
        with _located(f"the pass `{row.name}`", subject):
            changed = load(row.home)(subject, *arguments, **dict(row.settings))
        self.verify(f"`{row.name}`", subject)
        return bool(changed)

    def verify(self, culprit: str, subject: Function | Module) -> None:
        if self.options.verify:
            try:
                load("ir.verify:verify")(self.module, None if subject is self.module else subject)
            except Exception as error:
                error.add_note(f"This is what {culprit} left.")
                raise

    def _pass_over(self, rows: Sequence[Row], subject: Function | Module) -> None:
        """A pass that is asked for shows the IR at least once, even where it has nothing to do."""
        for row in named_rows(rows) if self.options.print_after else ():
            if (
                row.name in self.options.print_after
                and (row.name, id(subject)) not in self._printed
            ):
                self._print(row.name, subject, ", which did not run here")

    def _print(self, name: str, subject: Function | Module, remark: str = "") -> None:
        self._printed.add((name, id(subject)))
        print(f"# after {name}{remark}\n{load('ir.printer:to_text')(subject)}", flush=True)
