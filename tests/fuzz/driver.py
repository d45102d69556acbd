"""Runs numbered cases in a worker process, so that a crash or a hang costs only one of them."""

import contextlib
import faulthandler
import gc
import io
import os
import pickle
import signal
import tempfile
import time
import traceback
from typing import NamedTuple

import pytest

import fmatic as fm
from fmatic.ir.errors import InternalError
from tests.fuzz.machines import HandedOver, Machine
from tests.fuzz.readers import Refused

CLEAN, REFUSED, HANDED_OVER, SKIPPED, FAILED = (
    "clean",
    "refused",
    "handed over",
    "skipped",
    "FAILED",
)
_CASES_A_WORKER = 2000  # after which the emulators' memory is given back


class Verdict(NamedTuple):
    number: int
    kind: str
    means: str
    status: str
    seconds: float = 0.0
    report: str = ""


def case_of(kinds, number):
    """The kind, the seed and the machine of a case. Each kind counts its own seeds up from 0."""
    turns = [name for name, (_, share, _) in kinds.items() for _ in range(share)]
    cycle, turn = divmod(number, len(turns))
    name = turns[turn]
    _, share, reach = kinds[name]
    return name, cycle * share + turn - turns.index(name), Machine.random(number, reach)


def judge(kinds, number, output):
    """Runs one case in this process. It prints its program to `output`."""
    name, seed, machine = case_of(kinds, number)
    status, report, start = CLEAN, "", time.process_time()
    try:
        with contextlib.redirect_stdout(output), machine.installed():
            print(machine)
            kinds[name][0](seed, machine)
        status = CLEAN if machine.runs else HANDED_OVER
    except HandedOver:
        status = HANDED_OVER
    except Refused:
        status = REFUSED
    except pytest.skip.Exception as reason:
        status, report = SKIPPED, str(reason)
    except Exception as error:
        # A GPU takes only parallel loops of a modest size.
        is_refusal = isinstance(error, fm.CompileError) and not isinstance(error, InternalError)
        status = REFUSED if machine.is_gpu and is_refusal else FAILED
        report = traceback.format_exc(limit=-6, chain=False)
    return Verdict(number, name, machine.means, status, time.process_time() - start, report)


def verdicts(kinds, numbers, most_seconds=20):
    """One for each case. The limit is on CPU time, so a busy machine fails no case."""
    pending = list(numbers)
    while pending:
        batch, done = pending[:_CASES_A_WORKER], 0
        with tempfile.TemporaryFile("w+", errors="backslashreplace") as output:
            reading, writing = os.pipe()
            worker = os.fork()
            if not worker:
                os.close(reading)
                _work(kinds, batch, most_seconds, output, writing)
            os.close(writing)
            with open(reading, "rb") as pipe, contextlib.suppress(EOFError):
                while True:
                    yield pickle.load(pipe)
                    done += 1
            code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            if done < len(batch):
                name, _, machine = case_of(kinds, batch[done])
                cause = {-signal.SIGPROF: "ran out of time"}.get(code, f"ended with status {code}")
                report = f"{_contents(output)}the worker {cause}"
                yield Verdict(batch[done], name, machine.means, FAILED, report=report)
                done += 1
        del pending[:done]


def _work(kinds, numbers, most_seconds, output, writing):
    try:
        os.environ["FMATIC_CACHE_DIR"] = ""
        os.environ["FMATIC_VERIFY"] = "1"
        output.reconfigure(line_buffering=True)
        faulthandler.enable(output)
        faulthandler.register(signal.SIGPROF, output, chain=True)
        with open(writing, "wb", buffering=0) as pipe:
            for done, number in enumerate(numbers):
                if done % 50 == 0:
                    gc.collect()
                    gc.freeze()  # the compiler's tables, which need no sweeping
                output.seek(0)
                output.truncate()
                signal.setitimer(signal.ITIMER_PROF, most_seconds)
                verdict = judge(kinds, number, output)
                if verdict.status == FAILED:
                    verdict = verdict._replace(report=_contents(output) + verdict.report)
                pickle.dump(verdict, pipe)
    finally:
        os._exit(0)


def _contents(output):
    output.seek(0, io.SEEK_SET)
    return output.read()
