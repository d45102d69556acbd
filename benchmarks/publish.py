"""Writes the table of docs/performance.md and the charts, from the latest results."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.problem import RESULTS
from benchmarks.results import Result, Verdict

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
KINDS = {False: ("Python", "#1f6fb2", "o"), True: ("native", "#d1701c", "D")}
NO_PEERS = {
    *("float32", "one thread", "import numpy", "its function"),
    *("always", "never", "a second", "3 µs"),
}

HEADLINES = {
    "drawn": "small products, never tuned to",
    "linalg": "stacks of factorisations",
    "derivatives": "derivatives",
    "plain-untuned": "branchy loops, never tuned to",
    "users": "numerical loops",
    "products": "one large product",
}


def ratios(group, native):
    """Each row's speed over that of its fastest peer of one kind."""
    rows = [Result(**row) for row in group["rows"] if "peers" in row]
    rows = [replace(r, peers={k: t for k, t in r.peers.items() if k not in NO_PEERS}) for r in rows]
    fastest = {row.name: row.ratio(row.peers.get(row.fastest(native))) for row in rows}
    return {name: ratio for name, ratio in fastest.items() if ratio}


def running(group):
    """Without the rows that time compiling."""
    return {"rows": [row for row in group["rows"] if not row["name"].endswith("first call")]}


def table(groups):
    """A line for each group, and then all that falls short."""
    lines = ["| group | rows | fmatic's speed |", "| --- | --- | --- |"]
    misses = ["| group | missed targets | rows where a peer wins |", "| --- | --- | --- |"]
    for name, group in groups.items():
        figures = "; ".join(group["figures"])
        lines.append(f"| `{name}`: {group['summary']} | {len(group['rows'])} | {figures} |")
        lost = {}
        for row, ratio in [pair for native in KINDS for pair in ratios(group, native).items()]:
            if round(ratio, 2) < lost.get(row, 1):
                lost[row] = ratio
        verdicts = (Verdict(**fields) for fields in group["verdicts"])
        missed = "; ".join(f"{v.figure}, for {v.target}" for v in verdicts if not v.is_met)
        rows = ", ".join(f"`{row}` {lost[row]:.2f}×" for row in sorted(lost, key=lost.get))
        if missed or rows:
            misses.append(f"| `{name}` | {missed} | {rows} |")
    return "\n".join([*lines, "", "Every target is met, but for these:", "", *misses, ""])


def chart(groups, path, kinds):
    import matplotlib.pyplot as plt

    shown = {name: g for name, g in groups.items() if any(ratios(g, native) for native in kinds)}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(shown) + 1.2), layout="constrained")
    for native, (kind, colour, marker) in kinds.items():
        shift = (0.17 if native else -0.17) * (len(kinds) - 1)
        lines = {n + shift: ratios(g, native).values() for n, g in enumerate(shown.values())}
        points = [(ratio, place) for place, line in lines.items() for ratio in line]
        middles = [(median(line), place) for place, line in lines.items() if line]
        axes.scatter(*zip(*middles, strict=True), s=160, c="black", marker="|", zorder=3)
        label = f"over the fastest {kind} peer"
        x, y = zip(*points, strict=True)
        axes.scatter(x, y, s=14, c=colour, marker=marker, alpha=0.6, lw=0, label=label)
    axes.axvline(1, color="black", lw=0.8)
    axes.set_xscale("log", base=2)
    low, high = (round(math.log2(limit)) for limit in axes.get_xlim())
    ticks = [2.0**power for power in range(low, high + 1)]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_yticks(range(len(shown)), list(shown))
    axes.set(
        xlabel="fmatic's speed; each point is a row, and each bar a median",
        ylim=(len(shown) - 0.5, -0.5),
    )
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {})


if __name__ == "__main__":
    groups = json.loads(RESULTS.read_text("utf-8"))["groups"]
    PAGE.write_text(TABLE.sub(lambda _: table(groups), PAGE.read_text("utf-8")), "utf-8")
    chart(groups, PAGE.with_suffix(".svg"), KINDS)
    headlines = {words: running(groups[name]) for name, words in HEADLINES.items()}
    chart(headlines, PAGE.with_name("headline.svg"), {False: KINDS[False]})
