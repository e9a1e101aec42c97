"""Highstate returns for made-up minions: a real run, with each minion's own name and times."""

import json
import random
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter
from typing import Any, Literal

import msgpack

from bench.state_tree import MINIONS, RealRuns, States, notable
from bench.timing import require

Kind = Literal["clean", "changed", "failed"]

#: One run in this many changes or fails a few states.
TROUBLED_EVERY = 50
#: What stands in a template for each state's start and duration.
START, DURATION = "--:--:--.------", 0.123456789
#: saltgate writes JSON as Python does on some routes, and without spaces on others.
SEPARATORS = {"spaced": (", ", ": "), "compact": (",", ":")}


@dataclass(frozen=True)
class Run:
    """Names one return, which can be made again from this alone."""

    minion: str
    kind: Kind = "clean"
    #: Runs of one minion differ in their times if they differ in this.
    number: int = 0

    @property
    def retcode(self) -> int:
        return 2 if self.kind == "failed" else 0


def runs_on(minions: Iterable[str], number: int = 0) -> list[Run]:
    """One run on each, of which 2% change or fail a few states."""
    kinds: dict[int, Kind] = {1: "changed", TROUBLED_EVERY + 1: "failed"}
    return [
        Run(minion, kinds.get(at % (2 * TROUBLED_EVERY), "clean"), number)
        for at, minion in enumerate(minions)
    ]


def role_of(minion: str) -> str:
    return minion.rstrip("0123456789")


class _Template:
    def __init__(self, states: States) -> None:
        self.microseconds = [state["duration"] * 1000 for state in states.values()]
        blank = {
            key: {**state, "start_time": START, "duration": DURATION}
            for key, state in states.items()
        }
        slots = b"|".join(map(re.escape, (START.encode(), struct.pack(">d", DURATION))))
        packed = msgpack.packb(blank)
        found = re.findall(slots, packed)
        require(len(found) == 2 * len(states), "a state's text looks like a template's slot")
        # A state that did not run has its duration before its start.
        self._in_order = itemgetter(
            *(at // 2 + len(states) * (slot != START.encode()) for at, slot in enumerate(found))
        )
        self.packed = b"%b".join(re.split(slots, packed.replace(b"%", b"%%")))
        self.json = {
            style: json.dumps(blank, separators=separators)
            .replace("%", "%%")
            .replace(START, "%b")
            .replace(repr(DURATION), "%r")
            .encode()
            for style, separators in SEPARATORS.items()
        }

    def fill(self, form: bytes, minion: str, starts_and_durations: Sequence[object]) -> bytes:
        named = form.replace(MINIONS[role_of(minion)].encode(), minion.encode())
        values: tuple[object, ...] = self._in_order(starts_and_durations)
        return named % values


class Returns:
    def __init__(self, real: Mapping[str, RealRuns]) -> None:
        self.real = real
        self._templates: dict[tuple[str, Kind], _Template] = {}
        for role, runs in real.items():
            troubled = notable(runs.troubled)
            changed = {key: state for key, state in troubled.items() if state["result"]}
            failed = {key: state for key, state in troubled.items() if not state["result"]}
            self._templates[role, "clean"] = _Template(runs.clean)
            self._templates[role, "changed"] = _Template(runs.clean | changed)
            self._templates[role, "failed"] = _Template(runs.clean | failed)
        chance = random.Random(0)
        self._jitter = [chance.lognormvariate(0, 0.35) for _ in range(100_000)]
        self._fingerprints: dict[tuple[Run, str], str] = {}
        # Every role's run starts and ends with the same states.
        first, *_, last = runs.clean
        self._opening = b'{"%b":' % first.encode()
        self._last_key = b'"%b":' % last.encode()

    def packed(self, run: Run) -> bytes:
        """As msgpack."""
        template = self._templates[role_of(run.minion), run.kind]
        starts, durations = self._times(run, template)
        doubles = struct.pack(f">{len(durations)}d", *durations)
        pieces = struct.unpack("8s" * len(durations), doubles)
        return template.fill(template.packed, run.minion, [*starts, *pieces])

    def json(self, run: Run, style: str = "spaced") -> bytes:
        template = self._templates[role_of(run.minion), run.kind]
        starts, durations = self._times(run, template)
        return template.fill(template.json[style], run.minion, [*starts, *durations])

    def condense(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """JSON with a short string in the place of each whole run, for `is_exact` to check.

        Python would need gigabytes and minutes to parse the answers as they are.
        """
        held = b""
        for chunk in chunks:
            held, done = held + chunk, 0
            while (start := held.find(self._opening, done)) >= 0 and (
                end := self._end_of_run(held, start)
            ):
                is_spaced = held.startswith(b" ", start + len(self._opening))
                style = "spaced" if is_spaced else "compact"
                yield held[done:start] + b'"%b"' % _fingerprint(held[start:end], style).encode()
                done = end
            # The chunk may end within a run, or within the first key of one.
            keep = start if start >= 0 else max(done, len(held) - len(self._opening))
            yield held[done:keep]
            held = held[keep:]
        yield held

    def is_exact(self, condensed: object, run: Run) -> bool:
        """Whether `condense` has read this run, byte for byte."""
        if not isinstance(condensed, str) or (style := condensed.split(" ")[0]) not in SEPARATORS:
            return False
        if (run, style) not in self._fingerprints:
            self._fingerprints[run, style] = _fingerprint(self.json(run, style), style)
        return condensed == self._fingerprints[run, style]

    def require_exact(self, found: Mapping[str, Any], runs: Iterable[Run], source: str) -> None:
        """`found` has condensed returns by minion."""
        wanted = {run.minion: run for run in runs}
        require(found.keys() == wanted.keys(), f"{source}: {len(found)} of {len(wanted)} returns")
        for minion, run in wanted.items():
            if not self.is_exact(found[minion], run):
                require(False, f"{source}: {minion} has another return: {str(found[minion])[:300]}")

    def _end_of_run(self, text: bytes, start: int) -> int:
        """0 if the text ends before the run does."""
        last = text.find(self._last_key, start)
        return 0 if last < 0 or (end := text.find(b"}}", last)) < 0 else end + 2

    def _times(self, run: Run, template: _Template) -> tuple[list[bytes], list[float]]:
        """Each state takes its real time, times a factor of the minion's and one of its own."""
        chance, count = random.Random(f"{run.minion} {run.number}"), len(template.microseconds)
        speed, at = chance.uniform(0.6, 1.8), chance.randrange(len(self._jitter) - 2 * count)
        pairs = zip(template.microseconds, self._jitter[at : at + count], strict=True)
        taken = [int(real * speed * factor) + 1 for real, factor in pairs]
        pairs_of_gap = zip(taken[:-1], self._jitter[at + count : at + 2 * count - 1], strict=True)
        steps = [one + int(200 * speed * factor) for one, factor in pairs_of_gap]
        # No run passes the hour, which saves the arithmetic for it.
        clock = b"%02d:%%02d:%%02d.%%06d" % chance.randrange(24)
        starts = [
            clock % (time // 60_000_000, time // 1_000_000 % 60, time % 1_000_000)
            for time in accumulate(steps, initial=chance.randrange(50 * 60_000_000))
        ]
        return starts, [one / 1000 for one in taken]


def _fingerprint(text: bytes, style: str) -> str:
    return f"{style} {len(text)} {zlib.crc32(text):08x}"
