"""python -m tests.fuzz programs|readers [FIRST:END | NUMBER]... [--kind KIND]...

A case depends only on its number, so a run can be split or resumed, and a failure run alone.
"""

import argparse
import sys
from collections import Counter, defaultdict

from tests.fuzz import programs, readers
from tests.fuzz.driver import FAILED, case_of, verdicts

SUITES = {"programs": (programs.KINDS, "0:50000"), "readers": (readers.KINDS, "0:10000")}


def _numbers(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("numbers", nargs="*", type=_numbers)
    parser.add_argument("--kind", action="append", help="run only the cases of this kind")
    options = parser.parse_args()
    kinds, default = SUITES[options.suite]
    if unknown := set(options.kind or ()) - set(kinds):
        parser.error(f"no kind is called {min(unknown)}; there are {', '.join(kinds)}")
    numbers = [number for span in options.numbers or [_numbers(default)] for number in span]
    if options.kind:
        numbers = [number for number in numbers if case_of(kinds, number)[0] in options.kind]
    counts, seconds, failures = defaultdict(Counter), Counter(), []
    for done, verdict in enumerate(verdicts(kinds, numbers), 1):
        for group in (verdict.kind, f"on {verdict.means}", "~all"):
            counts[group][verdict.status] += 1
            seconds[group] += verdict.seconds
        if verdict.status == FAILED:
            failures.append(verdict.number)
            print(f"FAILED {verdict.number} ({verdict.kind})\n{verdict.report}\n", flush=True)
        if done % 500 == 0:
            print(f"up to {verdict.number}: {_spelt(counts['~all'])}", flush=True)
    for group in sorted(counts, key=lambda group: (group[0] == "~", " " in group, group)):
        print(f"{group.lstrip('~'):14} {seconds[group]:6.0f} s  {_spelt(counts[group])}")
    if failures:
        sys.exit(f"To repeat: python -m tests.fuzz {options.suite} {' '.join(map(str, failures))}")


def _spelt(counts):
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


main()
