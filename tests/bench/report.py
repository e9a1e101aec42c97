"""The figures of a run, and the two tables that show them."""

import statistics
import sys
from collections.abc import Mapping, Sequence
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

    def add(
        self, work: str, ours: str, target: str, is_met: bool, theirs: str = "", ratio: str = ""
    ) -> None:
        verdict = target and f"{target}: {'met' if is_met else '**missed**'}"
        self.rows.append((work, ours, theirs, ratio, verdict))
        progress(" | ".join(self.rows[-1]))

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

    def grow(self, work: str, cost: float) -> None:
        """Each call for one kind of work is at ten times the size of the last."""
        self.growth.setdefault(work, []).append(cost)

    def show(self) -> None:
        _table(("Work", "saltgate", "salt-api", "Ratio", "Target"), self.rows)
        if self.growth:
            rows = [
                (work, *[""] * (3 - len(costs)), *map(rounded, costs), _last_step(costs))
                for work, costs in self.growth.items()
            ]
            _table(("Work", "A hundredth", "A tenth", "Full size", "Last step"), rows)


def _last_step(costs: Samples) -> str:
    return f"{costs[-1] / costs[-2]:.1f} times"


def _table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")
