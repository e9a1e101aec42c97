"""What a run takes on disk, how far back the defaults then reach, and what goes first."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.report import rounded
from bench.returns import Run, runs_on
from bench.stand_in_fleet import Highstate
from bench.state_tree import notable
from bench.testbed import Subject, Testbed
from bench.timing import require

# The fleet for which the reach is computed.
FLEET = 5_000
SCHEDULED_A_DAY = FLEET * 48
TROUBLED_SHARE = 0.02
PEOPLES_A_DAY = FLEET / 7
# The gateway's defaults.
MEGABYTE = 1 << 20
HISTORY_BYTES, HISTORY_DAYS = 2048 * MEGABYTE, 30
JOURNAL_BYTES, JOURNAL_HOURS = 512 * MEGABYTE, 24

JOURNAL_TARGET_HOURS = 4
SCHEDULED, TROUBLED, PEOPLES = 3_000, 1_000, 1_000
#: A job older than all scheduled runs, and small enough to fit beside what must be kept of those.
OLDEST_JOB = 30
#: Scheduled runs trickle in. The benchmark waits for the gateway after this many.
AT_ONCE = 100


@dataclass(frozen=True)
class Cost:
    """Bytes for one return."""

    history: float
    journal: float
    #: In the history. `None` if no limit brought that about, as in a store that is too small.
    thinned: float | None = None

    def __str__(self) -> str:
        thinned = "" if self.thinned is None else f" ({rounded(self.thinned / 1000)} thinned)"
        history, journal = rounded(self.history / 1000), rounded(self.journal / 1000)
        return f"{history} kB in the history{thinned}, {journal} in the journal"


def measure(bed: Testbed) -> None:
    costs = {}
    for name, measure_one in (
        ("a person's return", _peoples),
        ("a scheduled run that changed or failed", _troubled),
        ("a clean scheduled run", _clean),
    ):
        with bed.report.attempt(f"Disk for {name}"), bed.subject() as subject:
            costs[name] = cost = measure_one(bed, subject)
            bed.add(f"Disk for {name}", str(cost))
            bed.grow(f"Disk for {name}, kB", (cost.history + cost.journal) / 1000)
    if len(costs) == 3:
        _add_reach(bed, *costs.values())


def _sizes(bed: Testbed, subject: Subject) -> tuple[int, int]:
    """After a clean stop. What the gateway drops from now on, it cannot read from Salt again."""
    subject.stop()
    bed.empty_job_cache()
    sizes = subject.store.history_bytes(), subject.store.journal_bytes()
    subject.gateway.start()
    return sizes


def _cost(before: tuple[int, int], after: tuple[int, int], count: int) -> Cost:
    return Cost((after[0] - before[0]) / count, (after[1] - before[1]) / count)


def _peoples(bed: Testbed, subject: Subject) -> Cost:
    before = _sizes(bed, subject)
    job = subject.watch(runs_on(bed.some(PEOPLES)))
    cost = _cost(before, _sizes(bed, subject), len(job.runs))
    subject.check_samples(job)
    return cost


def _troubled(bed: Testbed, subject: Subject) -> Cost:
    runs = [
        Run(minion, "failed" if at % 2 else "changed")
        for at, minion in enumerate(bed.some(TROUBLED))
    ]
    before = _sizes(bed, subject)
    jobs = _schedule(subject, runs)
    cost = _cost(before, _sizes(bed, subject), len(jobs))
    for _, size in _lower_limit(bed, subject, 0.5) if bed.is_full else ():
        kept = _kept(subject, jobs)
        if kept and _is_thinned(subject, kept[-1]):
            return replace(cost, thinned=_thinned_cost(subject, kept, size - before[0], cost))
    return cost


def _clean(bed: Testbed, subject: Subject) -> Cost:
    """Also lowers the limit until clean runs go, and requires that all the rest outlives them."""
    oldest = subject.watch(runs_on(bed.some(OLDEST_JOB), number=1))
    runs = runs_on(bed.some(SCHEDULED))
    with_oldest = _sizes(bed, subject)
    troubled = _schedule(subject, [run for run in runs if run.kind != "clean"])
    before = _sizes(bed, subject)
    clean = _schedule(subject, [run for run in runs if run.kind == "clean"])
    cost = _cost(before, whole := _sizes(bed, subject), len(clean))
    for job in clean[::AT_ONCE]:
        subject.check_results(job)
        subject.check_replay(job)
    if not bed.is_full:
        return cost

    kept, limit, size = clean, HISTORY_BYTES // MEGABYTE, whole[0]
    for limit, size in _lower_limit(bed, subject, 0.7):  # noqa: B007
        if len(kept := _kept(subject, clean)) < len(clean):
            break
    outliving = _kept(subject, [oldest, *troubled])
    is_whole = oldest in outliving and not _is_thinned(subject, oldest)
    are_thinned = [_is_thinned(subject, job) for job in outliving if job is not oldest]
    bed.add(
        f"`history_megabytes` cut to {limit}, with {len(clean):,} clean runs the newest",
        f"{len(clean) - len(kept):,} of those dropped. Kept: {len(are_thinned)} of "
        f"{len(troubled)} that changed or failed, {sum(are_thinned)} of them thinned; a person's "
        f"job, {'whole' if is_whole else 'not whole'}. The file went from "
        f"{rounded(whole[0] / 1e6)} MB to {rounded(size / 1e6)}",
        "clean runs go first, the file halves",
        len(kept) < len(clean)
        and len(are_thinned) == len(troubled)
        and is_whole
        and size < whole[0] / 2,
    )
    if not (kept and _is_thinned(subject, kept[-1])):
        return cost
    return replace(cost, thinned=(size - with_oldest[0]) / (len(kept) + len(are_thinned)))


def _schedule(subject: Subject, runs: Sequence[Run]) -> list[Highstate]:
    jobs: list[Highstate] = []
    for at in range(0, len(runs), AT_ONCE):
        jobs += map(subject.fleet.scheduled, runs[at : at + AT_ONCE])
        subject.await_done(jobs[-1].jid, jobs[-1].counts)
    subject.wait_idle()
    listed = {job["jid"]: job for job in subject.admin.items("/jobs", limit=1000)}
    stored = [job for job in jobs if listed.get(job.jid, {}).get("schedule") == "highstate"]
    require(len(stored) == len(jobs), f"{len(stored)} of {len(jobs)} scheduled runs are stored")
    return jobs


def _lower_limit(bed: Testbed, subject: Subject, factor: float) -> Iterator[tuple[int, int]]:
    """Lowers `history_megabytes` step by step, and gives each with the size after the sweep."""
    limit = math.ceil(subject.store.history_bytes() / MEGABYTE)
    while limit > 1:
        limit = max(1, min(limit - 1, round(limit * factor)))
        subject.gateway.configure({"saltgate": {"history_megabytes": limit}})
        # It sweeps at each start.
        subject.stop()
        subject.gateway.start()
        subject.wait_idle(0.5)
        yield limit, _sizes(bed, subject)[0]


def _kept(subject: Subject, jobs: Sequence[Highstate]) -> list[Highstate]:
    listed = {job["jid"] for job in subject.admin.items("/jobs", limit=1000)}
    return [job for job in jobs if job.jid in listed]


def _is_thinned(subject: Subject, job: Highstate) -> bool:
    """A return must be exact, or say that it is thinned and have what changed or failed."""
    results, returns = subject.results(job.jid), subject.fleet.returns
    for run in job.runs:
        result = results[run.minion]
        if result.get("thinned"):
            is_right = result["return"] == notable(json.loads(returns.json(run)))
        else:
            is_right = returns.is_exact(result["return"], run)
        require(is_right, f"{job.jid} has another return: {str(result)[:300]}")
    return any(result.get("thinned") for result in results.values())


def _thinned_cost(subject: Subject, kept: Sequence[Highstate], size: int, cost: Cost) -> float:
    thinned = sum(_is_thinned(subject, job) for job in kept)
    return (size - (len(kept) - thinned) * cost.history) / thinned


def _add_reach(bed: Testbed, peoples: Cost, troubled: Cost, clean: Cost) -> None:
    """Where the cost of a thinned run is not known, that of a whole one stands for it."""
    troubled_a_day = SCHEDULED_A_DAY * TROUBLED_SHARE
    clean_a_day = SCHEDULED_A_DAY - troubled_a_day
    lasting = PEOPLES_A_DAY * peoples.history
    lasting += troubled_a_day * (troubled.thinned or troubled.history)
    days = min(HISTORY_DAYS, HISTORY_BYTES / lasting)
    left = HISTORY_BYTES - days * lasting
    clean_days = min(HISTORY_DAYS, left / (clean_a_day * (clean.thinned or clean.history)))
    bed.add(
        f"The defaults' reach with {FLEET:,} minions, computed from those: the history",
        f"What people started, failures and changes: {rounded(days)} days, in "
        f"{rounded(days * lasting / 1e6)} MB. Clean scheduled runs: {rounded(clean_days)} days",
        f"{HISTORY_DAYS} days",
        days >= HISTORY_DAYS,
    )
    # At its worst, the journal also holds the week's highstate.
    an_hour = (clean_a_day * clean.journal + troubled_a_day * troubled.journal) / 24
    hours = min(JOURNAL_HOURS, max(0, JOURNAL_BYTES - FLEET * peoples.journal) / an_hour)
    whole_hours = left / ((clean_a_day * clean.history + troubled_a_day * troubled.history) / 24)
    bed.add(
        "The same: the journal",
        f"{rounded(hours)} hours. The history has room for the whole returns of "
        f"{rounded(whole_hours)} hours",
        f"{JOURNAL_TARGET_HOURS} hours",
        min(hours, whole_hours) >= JOURNAL_TARGET_HOURS,
    )
