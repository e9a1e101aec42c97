"""What one batch of a rollout costs the gateway, as the fleet grows."""

import statistics
from itertools import pairwise

from bench.report import rounded, spread
from bench.stand_in_fleet import published_jobs
from bench.testbed import Testbed
from bench.timing import require

BATCHES = 25
BATCH_SIZE = 2
#: Up to this, the cost counts as the same.
TOLERANCE = 1.5
GROWTH = "A rollout's batch, ms of CPU"


def measure(bed: Testbed) -> None:
    batches = min(BATCHES, len(bed.minions) // BATCH_SIZE)
    with bed.subject() as subject, published_jobs(bed.lab.master, "test.ping") as jobs:
        request = {"target": "*", "function": "test.ping", "batch_size": BATCH_SIZE}
        rollout = subject.admin.post("/rollouts", request)["id"]
        cpu, sent = [], []
        for _ in range(batches):
            opening = next(jobs)
            cpu.append(subject.cpu() * 1000)
            sent += sorted(opening["minions"])
            subject.fleet.answer_ping(subject.fleet.announce(opening))
        counts = subject.admin.get(f"/rollouts/{rollout}", limit=1)["counts"]
        require(
            sent == bed.minions[: batches * BATCH_SIZE]
            and len(sent) - BATCH_SIZE <= counts["succeeded"] <= len(sent),
            f"the rollout went to {sent}, and counts {counts}",
        )
    costs = [after - before for before, after in pairwise(cpu)]
    bed.grow(GROWTH, cost := statistics.median(costs))
    smallest = bed.report.growth[GROWTH][0]
    bed.add(
        f"A rollout's batch among {len(bed.minions):,} minions",
        f"{spread(costs, 'ms')} of CPU; {rounded(smallest)} ms among a hundredth of them",
        f"the same, within {TOLERANCE} times",
        cost <= TOLERANCE * smallest,
    )
