"""docs/functions.md against Salt's own lists of functions, and against the comparisons."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from lab import RELEASES
from lab.environment import REPOSITORY, salt_environment
from native_cases import CASES

PAGE = REPOSITORY / "docs/functions.md"
START, END = "<!-- every function: generated -->\n", "<!-- end of every function -->"

LIST = """
import sys, salt.config, salt.loader
opts = salt.config.apply_master_config({"root_dir": sys.argv[1], "id": "master"})
runners = salt.loader.runner(opts, utils=salt.loader.utils(opts))
runners.virtual_enable = False  # Also those that lack a library or a setting here.
for name in list(runners):
    module, function = name.split(".")
    module = getattr(sys.modules[f"salt.loaded.int.runners.{module}"], "__virtualname__", module)
    print(f"runner.{module}.{function}")
print(*(f"wheel.{name}" for name in salt.loader.wheels(opts)))
"""


def native_functions():
    """From the page's first table, which a Rust test holds to the gateway's own."""
    table = PAGE.read_text().split(START)[0]
    return {".".join(row) for row in re.findall(r"^\| (runner|wheel) \| `(\S+)`", table, re.M)}


def test_every_native_function_in_the_manual_is_compared_with_salts_own():
    assert len(native_functions()) >= 80
    assert native_functions() == {case.function for case in CASES}


def test_the_manual_lists_every_function_of_salts(tmp_path):
    def functions_of(release):
        command = [salt_environment(release) / "bin/python", "-c", LIST, tmp_path / release]
        return set(subprocess.check_output(command, text=True, timeout=120).split())

    with ThreadPoolExecutor() as threads:
        lists = list(threads.map(functions_of, RELEASES))
    native, known = native_functions(), set().union(*lists)
    assert native <= known

    rows = [["Client", "Function", *RELEASES]]
    for function in sorted(known):
        family, name = function.split(".", 1)
        way = "native" if function in native else "worker" if family == "runner" else "master"
        way = "refused" if function == "wheel.config.apply" else way
        rows.append([family, f"`{name}`", *(way if function in own else "-" for own in lists)])
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    page = PAGE.read_text()
    current = page.split(START)[0] + START + "".join(lines) + END + page.split(END)[1]

    if "SALTGATE_REGENERATE" in os.environ:
        PAGE.write_text(current)
    else:
        assert page == current, "stale. Run: SALTGATE_REGENERATE=1 scripts/test -k manual"
