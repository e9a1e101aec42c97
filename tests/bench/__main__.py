"""Measures saltgate beside salt-api, on one real master in one run. See docs/performance.md."""

import argparse
import os
import sys
from pathlib import Path

from bench import calls, intake, large_fleet, passwords, streams
from bench.job_cache import empty_job_cache
from bench.report import Report, progress
from bench.timing import MASTER_SETTINGS
from lab import DEFAULT_RELEASE, RELEASES, Lab, LabError

ROWS = (*calls.ROWS, "passwords", "streams", "events", "wide_job", "fleet")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--release", choices=RELEASES, default=DEFAULT_RELEASE)
    parser.add_argument("--rounds", type=int, default=11, help="calls of each kind to each server")
    parser.add_argument("--quick", action="store_true", help="every size at a tenth")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the row `fleet` as SVG")
    options = parser.parse_args()
    options.rows = set(options.rows or ROWS)
    if unknown := options.rows.difference(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if options.plot and "fleet" not in options.rows:
        parser.error("--plot needs the row `fleet`")
    return options


def measure(options: argparse.Namespace, report: Report) -> None:
    rows, rounds, shrink = options.rows, options.rounds, 10 if options.quick else 1
    if rows != {"fleet"}:
        progress(f"Starting Salt {options.release}")
        with Lab(options.release, master_settings=MASTER_SETTINGS) as lab:
            passwords.use_debians_hash(lab)
            if rows.intersection(calls.ROWS):
                calls.measure(lab, report, rows, rounds, shrink)
            empty_job_cache(lab)
            if "passwords" in rows:
                passwords.measure(lab, report, rounds)
            if "streams" in rows:
                streams.measure(lab, report, shrink)
            if "events" in rows:
                intake.measure_events(lab, report, shrink)
            if "wide_job" in rows:
                intake.measure_wide_job(lab, report, shrink)
    if "fleet" in rows:
        large_fleet.measure(options.release, report, rounds, shrink, options.plot)


def main() -> None:
    options, report, load = parse_options(), Report(), os.getloadavg()[0]
    try:
        measure(options, report)
    except LabError as error:
        sys.exit(f"error: {error}")
    finally:
        print(f"\nSalt {options.release}, {os.cpu_count()} cores, load {load:.1f} at the start.")
        report.show()


if __name__ == "__main__":
    main()
