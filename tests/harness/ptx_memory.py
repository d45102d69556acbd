"""A GPU's memories for the evaluator. They refuse stray, misaligned and racing accesses."""

from collections import Counter

import numpy as np

WARP, SECTOR, BANKS = 32, 32, 32
SEVERAL = -1  # readers; or, from `WARP_OF` down, several in one warp
WARP_OF = -2


class Fault(AssertionError):
    """Something that a real GPU would trap on, or whose result it leaves undefined."""


class Clock:
    """A phase lasts from one barrier to the next. Only one block's phases are ordered.

    A warp's barrier starts a new phase only between the lanes that it names.
    """

    def __init__(self):
        self.phase = self.barrier = self.block_start = self.kernel_start = 0
        self.met = np.zeros((1024, WARP), "i4")  # when each thread last met each lane of its warp

    def tick(self, block=False, kernel=False):
        self.phase = self.barrier = self.phase + 1
        self.block_start = self.phase if block else self.block_start
        self.kernel_start = self.phase if kernel else self.kernel_start

    def tick_warps(self, threads, masks):
        self.phase += 1
        named = masks[:, None] >> np.arange(WARP) & 1
        self.met[threads] = np.where(named, self.phase, self.met[threads])

    def unordered(self, who, when, threads):
        """Whether an earlier access of this block may not yet be seen by `threads`."""
        met = self.met[threads, who % WARP]
        if (several := who < 0).any():  # lanes that were not kept, for which any barrier must do
            met = np.where(several, self.met[threads].max(axis=-1), met)
        is_seen = (_warp(who) == threads // WARP) & (when < met)
        return (when >= self.barrier) & (who != threads) & ~is_seen


def _warp(who):
    return np.where(who >= 0, who // WARP, WARP_OF - who)


class Segment:
    """Bytes at an address, and who last read and wrote each."""

    def __init__(self, start, data, defined=True):
        self.start, self.data = start, data
        self.defined = np.full(len(data), defined)
        self.in_flight = np.zeros(len(data), bool)
        self.read_only_path = np.zeros(len(data), "i4")  # the kernel that read it with `.nc`
        self.who = np.zeros((2, len(data)), "i4")  # the reader, then the writer
        self.when = np.zeros((2, len(data)), "i4")
        self.updated = np.zeros(len(data), "i4")  # the kernel that did so atomically
        self.first_read = np.zeros(len(data), "i4")

    def update(self, places, threads, clock):
        if any(self._races(side, places, threads, clock) for side in (0, 1)):
            raise Fault("an atomic update races with a plain access")
        self.updated[places] = clock.kernel_start

    def _require_not_updated(self, places, clock):
        if (self.updated[places] == clock.kernel_start).any():
            raise Fault("a plain access races with an atomic update")

    def _races(self, side, places, threads, clock):
        when = self.when[side, places]
        earliest = self.first_read[places] if side == 0 else when
        other_block = (earliest >= clock.kernel_start) & (earliest < clock.block_start)
        return (other_block | clock.unordered(self.who[side, places], when, threads)).any()

    def read(self, places, threads, clock, read_only_path):
        self._require_not_updated(places, clock)
        if self._races(1, places, threads, clock) or self.in_flight[places].any():
            raise Fault("a read races with a write")
        if not self.defined[places].all():
            raise Fault("a read of shared memory that nothing has written")
        if read_only_path:
            if (self.when[1, places] >= clock.kernel_start).any():
                raise Fault("a read-only load of what the kernel has written")
            self.read_only_path[places] = clock.kernel_start
        before, recent = self.who[0, places], self.when[0, places] >= clock.barrier
        shared = clock.unordered(before, self.when[0, places], threads)
        self.who[0, places] = threads
        last, warps = self.who[0, places], np.broadcast_to(threads // WARP, places.shape)
        within = shared | (last != threads)
        across = (recent & (_warp(before) != warps)) | (last // WARP != warps)
        self.who[0, places[within]] = WARP_OF - warps[within]
        self.who[0, places[across]] = SEVERAL
        self.when[0, places] = clock.phase
        self.first_read[places[self.first_read[places] < clock.kernel_start]] = clock.phase

    def write(self, places, threads, clock):
        self._require_not_updated(places, clock)
        races = any(self._races(side, places, threads, clock) for side in (0, 1))
        self.who[1, places], self.when[1, places] = threads, clock.phase
        if races or (self.who[1, places] != threads).any() or self.in_flight[places].any():
            raise Fault("a write races with another access")
        if (self.read_only_path[places] == clock.kernel_start).any():
            raise Fault("a write of what the kernel has loaded as read-only")
        self.defined[places] = True


class Memory:
    """One state space."""

    needs_alignment = True

    def __init__(self, name, clock):
        self.name, self.clock = name, clock
        self.segments = []

    def map_array(self, array):
        """Makes the bytes that a NumPy array spans accessible, at their own address."""
        if array.size:
            low, high = np.lib.array_utils.byte_bounds(array)
            known = [s for s in self.segments if s.start < high and low < s.start + len(s.data)]
            self.segments = [segment for segment in self.segments if segment not in known]
            low = min([low, *(segment.start for segment in known)])
            high = max([high, *(segment.start + len(segment.data) for segment in known)])
            interface = {"data": (low, False), "shape": (high - low,), "typestr": "u1"}
            owner = type("Owner", (), {"__array_interface__": interface, "keeps": (array, known)})
            self.segments.append(Segment(low, np.asarray(owner())))

    def locate(self, addresses, size):
        """Each segment that is reached, with the lanes that reach it and their bytes' places."""
        if self.needs_alignment and (addresses % size).any():
            raise Fault(f"a misaligned access of {size} bytes to {self.name} memory")
        left = len(addresses)
        for segment in self.segments:
            offsets = addresses - segment.start
            lanes = (offsets >= 0) & (offsets + size <= len(segment.data))
            if count := np.count_nonzero(lanes):
                yield segment, lanes, offsets[lanes, None] + np.arange(size)
                left -= count
                if not left:
                    return
        raise Fault(f"an access outside every array in {self.name} memory")

    def load(self, addresses, size, threads, ordered=False, read_only_path=False):
        data = np.empty((len(addresses), size), "u1")
        for segment, lanes, places in self.locate(addresses, size):
            if not ordered:
                segment.read(places, threads[lanes, None], self.clock, read_only_path)
            data[lanes] = segment.data[places]
        return data

    def store(self, addresses, data, threads, ordered=False):
        for segment, lanes, places in self.locate(addresses, data.shape[1]):
            if not ordered:
                segment.write(places, threads[lanes, None], self.clock)
            segment.data[places] = data[lanes]

    def mark_updated(self, addresses, size, threads):
        for segment, lanes, places in self.locate(addresses, size):
            segment.update(places, threads[lanes, None], self.clock)

    def mark_in_flight(self, addresses, size, flying):
        for segment, _, places in self.locate(addresses, size):
            segment.in_flight[places] = flying


class Traffic(Counter):
    """`bytes` that threads ask of global memory, and its `sectors` and `requests`; `passes` through
    the banks of shared memory, and the `least passes` that the same instructions could take."""

    def count(self, space, addresses, size, threads):
        if space == "global":
            self["bytes"] += _distinct(threads // WARP, addresses) * size
            self["sectors"] += _distinct(threads // WARP, addresses // SECTOR)
            self["requests"] += len(np.unique(threads // WARP))
        elif space == "shared":
            groups = threads // min(WARP, 4 * BANKS // size)
            words = np.unique(groups << 40 | addresses // 4)
            depths = np.zeros((groups.max() + 1, BANKS), int)
            np.add.at(depths, (words >> 40, words % BANKS), 1)
            self["passes"] += int(depths.max(axis=1).sum())
            self["least passes"] += len(np.unique(groups))


def _distinct(warps, values):
    return len(np.unique(warps << 52 | values))
