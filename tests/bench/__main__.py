"""Measures saltgate beside salt-api, on one real master in one run. See docs/performance.md."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from bench import calls, highstates, intake, large_fleet, masters, passwords, streams
from bench.job_cache import empty_job_cache
from bench.report import Report, progress
from bench.timing import MASTER_SETTINGS
from lab import DEFAULT_RELEASE, RELEASES, Lab

SMALL_LAB_ROWS = (*calls.ROWS, "passwords", "streams", "events")
ROWS = (*SMALL_LAB_ROWS, "masters", "fleet", *highstates.GROUPS)
#: Stands for all the groups in `highstates`.
HIGHSTATES = "highstates"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", help=f"any of {', '.join((*ROWS, HIGHSTATES))}; all by default"
    )
    parser.add_argument("--release", choices=RELEASES, default=DEFAULT_RELEASE)
    parser.add_argument("--rounds", type=int, default=11, help="calls of each kind to each server")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide every size by N")
    parser.add_argument(
        "--quick", action="store_const", const=10, dest="shrink", help="--shrink 10"
    )
    parser.add_argument("--old-binary", type=Path, metavar="FILE", help="writes `upgrade`'s store")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the row `fleet` as SVG")
    options = parser.parse_args()
    named = set(options.rows)
    options.rows = named - {HIGHSTATES} if named else set(ROWS)
    if HIGHSTATES in named:
        options.rows.update(highstates.GROUPS)
    if unknown := options.rows.difference(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    if options.old_binary:
        options.old_binary = options.old_binary.resolve()
        if not options.old_binary.is_file():
            parser.error(f"there is no {options.old_binary}")
    elif "upgrade" in named:
        parser.error("the row `upgrade` needs --old-binary")
    elif "upgrade" in options.rows:
        progress("Leaving out `upgrade`, which needs --old-binary")
        options.rows.remove("upgrade")
    if not 1 <= options.shrink <= 100:
        parser.error("--shrink must be from 1 to 100")
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if options.plot and "fleet" not in options.rows:
        parser.error("--plot needs the row `fleet`")
    return options


def measure_small_lab(options: argparse.Namespace, report: Report) -> None:
    rows, rounds, shrink = options.rows, options.rounds, options.shrink
    with Lab(options.release, master_settings=MASTER_SETTINGS) as lab:
        passwords.use_debians_hash(lab)
        if rows.intersection(calls.ROWS):
            with report.attempt("Everyday calls"):
                calls.measure(lab, report, rows, rounds, shrink)
        empty_job_cache(lab)
        for row, measure_row in {
            "passwords": partial(passwords.measure, lab, report, rounds),
            "streams": partial(streams.measure, lab, report, shrink),
            "events": partial(intake.measure, lab, report, shrink),
        }.items():
            if row in rows:
                with report.group(f"`{row}`"):
                    measure_row()


def measure(options: argparse.Namespace, report: Report) -> None:
    rows, release, shrink = options.rows, options.release, options.shrink
    if rows.intersection(SMALL_LAB_ROWS):
        with report.group("a master with two minions"):
            measure_small_lab(options, report)
    if "masters" in rows:
        with report.group("`masters`"):
            masters.measure(release, report, options.rounds)
    if "fleet" in rows:
        with report.group("`fleet`"):
            large_fleet.measure(release, report, options.rounds, shrink, options.plot)
    if rows.intersection(highstates.GROUPS):
        with report.group("a fleet's highstates"):
            highstates.measure(release, report, rows, shrink, options.old_binary)


def main() -> None:
    options, report, load = parse_options(), Report(), os.getloadavg()[0]
    try:
        measure(options, report)
    finally:
        print(f"\nSalt {options.release}, {os.cpu_count()} cores, load {load:.1f} at the start.")
        report.show()
    if report.has_failed:
        sys.exit("error: some rows failed")


if __name__ == "__main__":
    main()
