"""The `fmatic` command: its options, and how it reports errors."""

from __future__ import annotations

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import fmatic
from fmatic.api.output.formats import KINDS
from fmatic.cli import cc, commands
from fmatic.cli.bench import bench_command
from fmatic.cli.sources import READERS
from fmatic.ir.errors import CompileError
from fmatic.runtime.failures import Trap

# What bad input raises, in the compiler or in the compiled code. Anything else is fmatic's fault.
_INPUT_ERRORS = (ValueError, TypeError, IndexError, ArithmeticError, AssertionError, ImportError)

_OPTIONS: dict[str, dict[str, Any]] = {
    "source": {
        "metavar": "SOURCE",
        "help": "einsum subscripts, or FILE[:FUNCTION] with a file that ends in "
        + " ".join(READERS),
    },
    "inputs": {"metavar": "INPUT", "nargs": "*", "help": "a .npy file or a number"},
    "--arg": {
        "metavar": "TYPE",
        "action": "append",
        "default": [],
        "help": "the next argument's type, such as f32 or 'f64[n,4,4]'",
    },
    "--target": {"metavar": "T", "help": "a name from `fmatic targets`; the default is the host"},
    "--fastmath": {
        "metavar": "FLAG,FLAG",
        "help": "flags to add to every operation: contract, reassoc, nsz, arcp, afn, nnan, ninf",
    },
    "--emit": {"choices": list(KINDS), "help": "default: as the suffix of -o says, or asm"},
    "--passes": {
        "metavar": "NAME,NAME",
        "help": "from `fmatic passes`; default: all that optimise",
    },
    "--print-after": {
        "metavar": "NAME",
        "action": "append",
        "default": [],
        "help": "print the IR each time that this pass has run",
    },
    "--skip": {"metavar": "NAME", "action": "append", "default": [], "help": "leave this pass out"},
    "--schedule": {"metavar": "FILE", "help": "steps for the planner, as `--emit schedule` writes"},
    "--html": {"metavar": "FILE", "help": "write a page there, in place of the text"},
    "--name": {"help": "of the exported function"},
    "-o --output": {"metavar": "FILE", "help": "write there, not to standard output"},
    "-o --output ...": {
        "metavar": "FILE",
        "action": "append",
        "help": "write there, not to standard output; repeat it, as in `-o f.o -o f.h`",
    },
}

_DEBUGGING = ("--print-after", "--skip", "--schedule")


def _drive(driver: str, options: Namespace) -> None:
    cc.drive(driver, options.words)


_COMMANDS: dict[str, tuple[Callable[[Namespace], None], str, Sequence[str]]] = {
    "compile": (
        commands.compile_command,
        "print the code for a source",
        [
            "source",
            "--arg",
            "--target",
            "--fastmath",
            "--emit",
            "--name",
            *_DEBUGGING,
            "-o --output ...",
        ],
    ),
    "run": (
        commands.run_command,
        "run a source on arrays and numbers",
        ["source", "inputs", "--fastmath", "-o --output"],
    ),
    "bench": (
        bench_command,
        "check a source and time it beside NumPy",
        ["source", "--arg", "--fastmath"],
    ),
    "explain": (
        commands.explain_command,
        "say what bounds each loop, and what would make it faster",
        ["source", "--arg", "--target", "--fastmath", "--html"],
    ),
    "opt": (
        commands.opt_command,
        "run named passes on a source, and print its IR",
        ["source", "--passes", "--arg", "--target", "--fastmath", *_DEBUGGING, "-o --output"],
    ),
    "cc": (partial(_drive, "clang"), "compile and link as clang does, with its flags", []),
    "fc": (partial(_drive, "flang"), "the same as flang does", []),
    "passes": (commands.passes_command, "list the passes, in the order in which they run", []),
    "targets": (commands.targets_command, "list the targets and mark the host's", []),
}


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="fmatic", description=fmatic.__doc__)
    parser.add_argument("--version", action="version", version=f"fmatic {fmatic.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (action, summary, options) in _COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        for option in options:
            command.add_argument(*option.removesuffix("...").split(), **_OPTIONS[option])
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # argparse takes numbers such as -1e-3 and -inf for options, unless they hold a space.
    words = sys.argv[1:] if arguments is None else arguments
    is_run = list(words[:1]) == ["run"]
    spaced = [f"{w} " if is_run and re.match(r"-(\.?\d|inf|nan)", w) else w for w in words]
    is_driver = list(words[:1]) in (["cc"], ["fc"])  # whose words are all another program's
    options = _parser().parse_args(spaced[:1] if is_driver else spaced, Namespace(words=words[1:]))
    try:
        options.action(options)
    except BrokenPipeError:
        # The reader has left, so there is nobody to tell, and nowhere to flush to at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except cc.DriverFailed as failure:
        return failure.status
    except KeyboardInterrupt:
        return 130
    except (CompileError, OSError, MemoryError, Trap, *_INPUT_ERRORS) as error:
        print(_described(error), file=sys.stderr)
        return 1
    return 0


def _described(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: error: {error.strerror}"
    if isinstance(error, CompileError) and error.location:
        return str(error)
    return f"fmatic: error: {str(error) or type(error).__name__}"
