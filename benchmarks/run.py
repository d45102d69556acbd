"""Chooses what to measure, and reports it."""

import argparse
import json
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec

from benchmarks import probes
from benchmarks.contractions import spelt_row
from benchmarks.groups import GROUPS, ROWS, Group, compiling, running
from benchmarks.measure import Record, Settings
from benchmarks.peers import PEERS
from benchmarks.problem import IN_MEMORY, RESULTS
from benchmarks.results import NATIVE, PYTHON, Target
from fmatic.runtime.platform.host import host_target

MEMORY_SUFFIX = "@memory"


def _parser():
    groups = "\n".join(f"  {name:<9} {group.summary}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Times fmatic beside its peers, on one core. Every result is checked first.",
        epilog=f"groups:\n{groups}\n\n"
        "A row is a name from --list, a pattern such as 'f64-sumfact-*',"
        "\nany stack such as f32-5x7x9, or any einsum whose first output index is the batch, such"
        f"\nas 'f64:nij,nkj->nik:i=4,j=5,k=6'. Add {MEMORY_SUFFIX} to run it at 200 MB.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="GROUP|ROW", help="default: every group")
    add("--quick", action="store_true", help="a sample of each group, timed briefly")
    add("--peers", default=",".join(PEERS), help="'none', or some of %(default)s")
    add("--reuse", action="store_true", help="take peers' times from earlier runs, where known")
    add("--compiling", action="store_true", help="time the compilation of the named rows instead")
    add("--seconds", type=float, help="to spend on each side of a row")
    add("--seed", type=int, default=0, help="of the random einsums")
    add("--list", action="store_true", help="list the rows")
    return parser


def _rows_named(name):
    base = name.removesuffix(MEMORY_SUFFIX)
    rows = [r for r in ROWS.values() if r.footprint != IN_MEMORY and fnmatchcase(r.name, base)]
    rows = rows or list(filter(None, [spelt_row(base)]))
    if not rows:
        raise SystemExit(f"{name!r} is no group and no row; see --help and --list")
    if base != name:
        return [replace(row, name=row.name + MEMORY_SUFFIX, footprint=IN_MEMORY) for row in rows]
    return rows


def _chosen_groups(options):
    chosen = {name: g for name, g in GROUPS.items() if name in options.names or not options.names}
    if rows := [row for name in options.names if name not in GROUPS for row in _rows_named(name)]:
        measure = compiling(rows) if options.compiling else running(rows)
        chosen["rows"] = Group("as named", measure, [Target(PYTHON, 1), Target(NATIVE, 1)])
    return chosen


def _installed_peers(names):
    wanted = [] if names == "none" else names.split(",")
    if unknown := set(wanted) - set(PEERS):
        raise SystemExit(f"unknown peers: {', '.join(sorted(unknown))}")
    installed = [name for name in wanted if PEERS[name].is_installed()]
    if missing := [name for name in wanted if name not in installed]:
        print(f"not installed, so left out: {', '.join(missing)}")
    return installed


def _machine(record):
    machine = {"target": host_target().name, "f64 FMA peak": record.get("peak", probes.peak_flops)}
    if find_spec("threadpoolctl"):
        from threadpoolctl import threadpool_info

        libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
        machine["BLAS"] = ", ".join(
            f"{i['internal_api']} {i.get('architecture')}" for i in libraries
        )
    return machine


def _figures(targets, results):
    """One for each thing that the targets measure."""
    for target in targets:
        if isinstance(target, Target):
            yield target.summary(results)
        else:
            yield from (verdict.figure for verdict in target.verdicts(results))


def _save(name, results, verdicts):
    groups = json.loads(RESULTS.read_text("utf-8"))["groups"] if RESULTS.exists() else {}
    groups[name] = {
        "summary": GROUPS[name].summary,
        "figures": list(filter(None, dict.fromkeys(_figures(GROUPS[name].targets, results)))),
        "rows": list(map(asdict, results)),
        "verdicts": list(map(asdict, verdicts)),
    }
    ordered = {name: groups[name] for name in GROUPS if name in groups}
    RESULTS.write_text(json.dumps({"groups": ordered}, indent=1), "utf-8")


def main(arguments=None):
    options = _parser().parse_args(arguments)
    if options.list:
        print("\n".join(name for name, row in ROWS.items() if row.footprint != IN_MEMORY))
        return
    groups = _chosen_groups(options)
    if host_target() is None:
        raise SystemExit("fmatic cannot generate code for this machine")
    seconds = options.seconds or (0.02 if options.quick else 0.05)
    peers, record = _installed_peers(options.peers), Record(options.reuse)
    settings = Settings(peers, seconds, options.quick, options.seed, record, options.reuse)
    machine = _machine(record)
    print(f"{machine['target']}, {machine['f64 FMA peak'] / 1e9:.1f} GFLOP/s in f64", end="")
    print(f"; BLAS: {machine.get('BLAS', 'unknown')}" + "; peers' times reused" * options.reuse)
    for name, group in groups.items():
        print(f"\n{name}: {group.summary}")
        results = []
        for result in group.measure(settings):
            results.append(result)
            print(f"  {result}", flush=True)
        verdicts = [verdict for target in group.targets for verdict in target.verdicts(results)]
        for verdict in verdicts:
            print(f"  = {verdict}")
        if name in GROUPS and not (options.quick or options.reuse or len(peers) < len(PEERS)):
            _save(name, results, verdicts)
