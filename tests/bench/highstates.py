"""Runs the groups of rows on a fleet's highstates, at a tenth of their size and then in full."""

import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from bench import (
    capped,
    large_fleet,
    limited_user,
    paging,
    resuming,
    retention,
    rollouts,
    small_requests,
    state_tree,
    status,
    upgrade,
    wide_highstate,
)
from bench.report import Report, progress
from bench.returns import Returns
from bench.testbed import MINIONS, Testbed
from lab import Lab

GROUPS: dict[str, Callable[[Testbed], None]] = {
    "watch": wide_highstate.measure_watching,
    "import": wide_highstate.measure_importing,
    "serve": wide_highstate.measure_serving,
    "retention": retention.measure,
    "limited_list": limited_user.measure_listing,
    "limited_streams": limited_user.measure_streams,
    "grains": limited_user.measure_grains,
    "resume": resuming.measure,
    "rollout": rollouts.measure,
    "pages": paging.measure,
    "small_requests": small_requests.measure,
    "status": status.measure,
    "capped": capped.measure,
    "upgrade": upgrade.measure,
}
#: Two batches of a rollout, with minions of each role.
FEWEST_MINIONS = 6


def measure(
    release: str, report: Report, groups: Collection[str], shrink: int, old_binary: Path | None
) -> None:
    progress("Running real highstates, to shape the returns after")
    with Lab(
        release,
        minions=list(state_tree.MINIONS.values()),
        master_settings=large_fleet.SETTINGS,
        minion_settings=state_tree.MINION_SETTINGS,
    ) as lab:
        bed = Testbed(lab, report, Returns(state_tree.run_highstates(lab)), old_binary)
        _remove_real_minions(lab)
        try:
            for divisor in (100, 10, 1):
                bed.resize(max(FEWEST_MINIONS, MINIONS // shrink // divisor), divisor == 1)
                for name in filter(groups.__contains__, GROUPS):
                    if divisor < 100 or name == "rollout":
                        with report.group(f"`{name}` with {len(bed.minions):,} minions"):
                            GROUPS[name](bed)
        finally:
            # The lab's own clean-up has a deadline, which so many files would pass.
            bed.empty_caches()


def _remove_real_minions(lab: Lab) -> None:
    for name, minion in lab.minions.items():
        minion.kill()
        (lab.master.pki_dir / "minions" / name).unlink()
        shutil.rmtree(lab.master.cache_dir / "minions" / name, ignore_errors=True)
        (lab.master.cache_dir / f"grains/{name}.p").unlink(missing_ok=True)
