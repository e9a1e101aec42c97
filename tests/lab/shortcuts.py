"""Spares a lab's Salt the work that has no effect on its answers.

The tests take these shortcuts. The demo and the benchmark, which measures salt-api, do not.
"""

import json
import os
import shutil
import zlib
from pathlib import Path

from lab.fleet import Lab
from lab.nodes import Master

# Python looks for cycles after every 700 new objects, and Salt's loaders make millions.
RARE_COLLECTIONS = "import gc\ngc.set_threshold(100_000)\n"

# A 3007 job's process never hears that its return was sent. It lives on for all its tries, 30 s by
# default, and wakes at each later job. Only a master that goes away needs a second try.
ONE_TRY = {"return_retry_tries": 1, "return_retry_timer": 10, "return_retry_timer_max": 10}

# Prints the modules and states that decline to load on this host, and that no other file imports.
FIND_UNUSABLE = r"""
import json, pathlib, re, sys, salt.config, salt.loader
opts = salt.config.minion_config(None) | {"cachedir": sys.argv[1], "file_client": "local"}
opts |= {"enable_fqdns_grains": False, "enable_gpu_grains": False}
opts["grains"] = salt.loader.grains(opts)
utils = salt.loader.utils(opts)
modules = salt.loader.minion_mods(opts, utils=utils)
states = salt.loader.states(opts, modules, utils, salt.loader.serializers(opts))
top = pathlib.Path(salt.__file__).parent
source = "".join(file.read_text() for file in top.rglob("*.py"))
unusable = {}
for kind, loader in {"modules": modules, "states": states}.items():
    loaded = {loader[name].__module__.rpartition(".")[2] for name in list(loader)}
    imported = re.findall(rf"(?:import|from) salt\.{kind}(?:\.| import )(\w+)", source)
    unusable[kind] = sorted(loader.file_mapping.keys() - loaded - set(imported))
print(json.dumps(unusable))
"""


def take_shortcuts(lab: Lab) -> None:
    """For a lab that has not started."""
    site = lab.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(RARE_COLLECTIONS)
    for environment in (lab.sandbox.environment, *(daemon.environment for daemon in lab.daemons)):
        environment["PYTHONPATH"] += f":{site}"
    for master in (daemon for daemon in lab.daemons if isinstance(daemon, Master)):
        # Or it collects its own grains a dozen times at its start, and again for each runner.
        master.configure({"grains_cache": True, "grains_cache_expiration": 86_400})
    for minion in lab.minions.values():
        minion.configure(ONE_TRY | dict(minion.settings))
    # 3008 has dropped most of them itself.
    if lab.release != "3008":
        _hide_unusable_modules(lab)


def _hide_unusable_modules(lab: Lab) -> None:
    """Those for other systems and absent libraries: two thirds of what a loader goes through."""
    (salt,) = lab.environment.glob("lib/*/site-packages/salt")
    for kind, names in _unusable(lab).items():
        hidden = {"__pycache__", *names, *(f"{name}.py" for name in names)}
        usable = lab.folder / "site" / f"salt-{kind}"
        shutil.copytree(salt / kind, usable, ignore=lambda _, __, hidden=hidden: hidden)
        lab.sandbox.run(["mount", "--bind", usable, salt / kind])


def _unusable(lab: Lab) -> dict[str, list[str]]:
    installed = (lab.environment / "installed").read_text()
    known = lab.environment / f"unusable-{zlib.crc32((installed + FIND_UNUSABLE).encode())}.json"
    if not known.exists():
        # Another lab may be reading it.
        draft = Path(f"{known}.{os.getpid()}")
        draft.write_text(lab.master.python(FIND_UNUSABLE, str(lab.folder / "site")))
        draft.replace(known)
    return dict(json.loads(known.read_text()))
