"""A CPU in short. A row is `Timing`'s fields: ports, latency, cycles, issue slots."""

from __future__ import annotations

from fmatic.machine.cpu import Cpu, Kind, Level, Sharing, Timing

Row = tuple[str, float] | tuple[str, float, float] | tuple[str, float, float, float]
Rows = dict[Kind, Row]


class Model:
    """`caches` is (KiB, bytes a cycle) for each level, and `memory` the latter for main memory.

    `rows_512` and `rows_256` are where instructions of that many bits differ from shorter ones.
    """

    def __init__(
        self,
        features: frozenset[str],
        issue_width: int,
        window: int,
        rows: Rows,
        rows_512: Rows,
        caches: tuple[tuple[int, float], ...],
        memory: float,
        rows_256: Rows | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        self.features = features
        self.issue_width = issue_width
        self.window = window
        self.rows = rows
        self.rows_512 = rows_512
        self.rows_256 = rows_256 or {}
        self.sharing = sharing or Sharing()
        self.caches = caches
        self.memory = memory


def describe(name: str, model: Model, *more_features: str) -> Cpu:
    timings = {}
    ports, latency = model.rows[Kind.LOGIC][:2]
    usual: Rows = {Kind.BLEND: (ports, 2 * latency, 2, 2), Kind.INSERT: (ports, latency)}
    usual |= dict.fromkeys((Kind.SPREAD, Kind.CLEAR, Kind.EVICTION), ("", 0, 0, 0))
    for kind, row in (usual | model.rows).items():
        timings[kind, 16] = timings[kind, 32] = timings[kind, 64] = Timing(*row)
    if model.rows[Kind.DIVIDE][0] == "d":  # Intel's divider is 128 bits wide
        for kind in (Kind.DIVIDE, Kind.SQRT):
            base = timings[kind, 16]
            for size in (32, 64):
                timings[kind, size] = Timing(base.ports, base.latency, base.cycles * size / 16)
    for size, rows in ((32, model.rows_256), (64, model.rows_512)):
        timings |= {(kind, size): Timing(*row) for kind, row in rows.items()}
    for size in (16, 32, 64):
        store = timings[Kind.STORE, min(size, 32)]
        timings.setdefault((Kind.SPLIT_STORE, size), Timing(store.ports, 0, store.cycles, 0))
    caches = [Level(f"L{n}", kib << 10, rate) for n, (kib, rate) in enumerate(model.caches, 1)]
    levels = (*caches, Level("memory", 1 << 62, model.memory))
    features = model.features.union(more_features)
    return Cpu(name, features, model.issue_width, timings, levels, model.window, model.sharing)
