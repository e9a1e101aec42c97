"""The figures of a run, and the two tables that show them."""

import math
import statistics
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

Samples = Sequence[float]
OURS = "saltgate"


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def rounded(number: float) -> str:
    """Three digits, and no exponent."""
    number = float(f"{number:.3g}")
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def quartiles(samples: Samples) -> list[float]:
    if len(samples) == 1:
        return [samples[0]] * 3
    return statistics.quantiles(samples, n=4, method="inclusive")


def spread(samples: Samples, unit: str) -> str:
    low, median, high = map(rounded, quartiles(samples))
    return f"{median} {unit}" + (f" ({low} to {high})" if len(samples) > 1 else "")


@dataclass
class Report:
    rows: list[tuple[str, ...]] = field(default_factory=list)
    #: For each kind of work, its cost at each size, smallest first.
    growth: dict[str, list[float]] = field(default_factory=dict)
    #: Megabytes, once salt-api's memory has been measured.
    memory_target: float | None = None
    has_failed: bool = False

    @contextmanager
    def attempt(self, work: str) -> Iterator[None]:
        """A failure becomes a row, and the run goes on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            self.has_failed = True
            self.add(work, f"**Failed.** {cause}", "", False)

    @contextmanager
    def group(self, name: str) -> Iterator[None]:
        progress(f"Measuring {name}")
        started = time.monotonic()
        with self.attempt(name):
            yield
        progress(f"{name} took {time.monotonic() - started:.0f} s")

    def add(
        self, work: str, ours: str, target: str, is_met: bool, theirs: str = "", ratio: str = ""
    ) -> None:
        verdict = target and f"{target}: {'met' if is_met else '**missed**'}"
        self.rows.append((work, ours.replace("|", r"\|"), theirs, ratio, verdict))
        print(_line(self.rows[-1]), file=sys.stderr, flush=True)

    def compare(
        self, work: str, samples: Mapping[str, Samples], target: float | None, unit: str = "ms"
    ) -> None:
        """saltgate against the best of the others. Of a rate, more is better."""
        is_rate = unit.endswith("/s")
        others = sorted(samples.keys() - {OURS}, key=lambda name: statistics.median(samples[name]))
        best = others[-1 if is_rate else 0]
        ours, theirs = samples[OURS], samples[best]
        above, below = map(quartiles, (ours, theirs) if is_rate else (theirs, ours))
        ratios = [one / other for one, other in zip(above, reversed(below), strict=True)]
        ratio = rounded(ratios[1])
        if len(ours) > 1:
            ratio += f" ({rounded(ratios[0])} to {rounded(ratios[2])})"
        self.add(
            work,
            spread(ours, unit),
            f"{target:,}" if target else "",
            ratios[1] >= (target or 0),
            f"{spread(theirs, unit)}, {best}",
            ratio,
        )

    def grow(self, work: str, cost: float, is_last: bool = False) -> None:
        """Each call for one kind of work is at ten times the size of the last."""
        # A size at which the work failed leaves its cell empty.
        self.growth.setdefault(work, [math.nan] if is_last else []).append(cost)

    def show(self) -> None:
        _table(("Work", "saltgate", "salt-api", "Ratio", "Target"), self.rows)
        if self.growth:
            rows = [(work, *_growth_cells(costs)) for work, costs in self.growth.items()]
            _table(("Work", "A hundredth", "A tenth", "Full size", "Last step"), rows)


def _growth_cells(costs: Samples) -> list[str]:
    costs = [math.nan, *costs, math.nan] if len(costs) == 1 else [math.nan, *costs][-3:]
    step = costs[2] / (costs[1] or math.nan)
    cells = ["" if math.isnan(cost) else rounded(cost) for cost in costs]
    return [*cells, "" if math.isnan(step) else f"{step:.1f} times"]


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    print(f"\n{_line(head)}\n|{'---|' * len(head)}")
    for row in rows:
        print(_line(row))
