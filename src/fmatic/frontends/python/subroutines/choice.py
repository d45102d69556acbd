"""Which calls are translated in line. That is nearly all, so that the planner sees whole loops.

A function is called instead if its recursion does not soon end by values that are known when
compiling, or if it is large, in a kernel that copies of such functions have made very large.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NoReturn

from fmatic.frontends.python.containers.lessons import Learnt
from fmatic.frontends.python.refusals import TooDeep
from fmatic.frontends.python.syntax.flow import Definition
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.ir.core import Flags
from fmatic.ir.errors import CompileError
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.subroutines import calling, forms
    from fmatic.frontends.python.syntax.calls import Calls, Closure
else:
    calling = Late("fmatic.frontends.python.subroutines.calling")
    forms = Late("fmatic.frontends.python.subroutines.forms")

# These count expressions and statements.
LARGE_KERNEL = 50_000
LARGE_HELPER = 100
LONG_RECURSION = 5_000  # in code for this machine. A GPU has no calls, so other code gets more.


class Chooser:
    def __init__(self, calls: Calls) -> None:
        self.calls, self.e = calls, calls.e
        self.subroutines: calling.Subroutines | None = None
        self._steps = Counter[Definition]()  # that each function last took in line
        self._has_copies = False  # of a large helper

    def run(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        e, calls, node = self.e, self.calls, closure.body.node
        if calls.is_in_library and hasattr(closure.function, "is_called") and not closure.enclosing:
            return self._called(closure, flags, variables)
        if calls.is_in_library or e.derivatives or not calls.frames:
            return calls.in_line(closure, flags, variables)
        if node in e.lessons.called or self._is_worth_a_call(closure):
            return self._called_if_possible(closure, flags, variables)
        if any(frame.body.node is node for frame in calls.frames):
            return self._again(closure, flags, variables)
        start, result = e.steps, calls.in_line(closure, flags, variables)
        self._has_copies |= self._steps[node] >= LARGE_HELPER
        self._steps[node] = e.steps - start
        if e.steps > LARGE_KERNEL and self._has_copies and not e.lessons.is_large:
            e.lessons.is_large = True
            e.lessons.learn([])
        return result

    def _is_worth_a_call(self, closure: Closure) -> bool:
        lessons, body = self.e.lessons, closure.body
        if not lessons.is_large or body.node in lessons.in_line:
            return False
        return max(self._steps[body.node], body.reads.total()) >= LARGE_HELPER

    def _call_from_now(self, node: Definition, must: bool) -> NoReturn:
        self.e.lessons.called[node] = must
        self.e.lessons.learn([])

    def _again(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        e, node = self.e, closure.body.node
        first, *_, last = [x for x in self.calls.frames if x.body.node is node] * 2
        if forms.repeats(e, last.given, (*variables.values(),), exactly=not e.unifies):
            self._call_from_now(node, must=True)
        is_long = e.steps - first.start > (LONG_RECURSION if e.is_live else LARGE_KERNEL)
        if is_long and (node not in e.lessons.in_line or e.steps > LARGE_KERNEL):
            self._call_from_now(node, must=node in e.lessons.in_line)
        try:
            return self.calls.in_line(closure, flags, variables)
        except (TooDeep, RecursionError):
            self._call_from_now(node, must=True)

    def _called_if_possible(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        """The function may need to know more of its arguments than a call can tell it."""
        lessons, node = self.e.lessons, closure.body.node
        try:
            return self._called(closure, flags, variables)
        except CompileError as error:
            if (
                isinstance(error, Learnt)
                or lessons.called.get(node)
                or getattr(error, "place", None)
            ):
                raise
            lessons.called.pop(node, None)
            lessons.in_line.add(node)
            lessons.learn([])

    def _called(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        self.subroutines = self.subroutines or calling.Subroutines(self.calls)
        return self.subroutines.call(closure, flags, variables)
