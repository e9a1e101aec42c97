"""Answers questions with Salt's own code. It runs in Salt's Python, where `opts` is given.

The first argument is a JSON file of `{minions, settings, question, cases}`. Each case's answer is
printed, in a JSON list.
"""

import contextlib
import copy
import json
import logging
import optparse
import subprocess
import sys
import warnings
from pathlib import Path

import salt.cache
import salt.loader
import salt.payload
import salt.utils.args
import salt.utils.minions
import salt.utils.msgpack
import salt.utils.parsers
import salt.version

logging.disable()
warnings.simplefilter("ignore")
asked = json.loads(Path(sys.argv[1]).read_text())
# On 3008 `opts` is a subclass of dict, whose `|` loses its items.
opts = dict(globals()["opts"].items()) | asked["settings"] | {"__role": "master"}
cached = {name: data for name, data in asked["minions"].items() if data}


def fill_the_cache(_):
    cache = salt.cache.factory(opts)
    for name, data in cached.items():
        if salt.version.__version_info__[0] < 3008:
            cache.store(f"minions/{name}", "data", data)
        else:
            for bank, value in data.items():
                cache.store(bank, name, value)


def who_matches(cases):
    """As each minion decides for itself."""
    found = [[] for _ in cases]
    for name, data in sorted(cached.items()):
        matchers = salt.loader.matchers(opts | data | {"id": name, "__role": "minion"})
        for minions, (kind, target) in zip(found, cases, strict=True):
            with contextlib.suppress(Exception):
                if matchers[f"{kind}_match.match"](target):
                    minions.append(name)
    return found


def are_allowed(cases):
    checker = salt.utils.minions.CkMinions(opts)

    def verdict(rules, call):
        if call["client"] == "local":
            arg = salt.utils.args.condition_input(call["arg"], call["kwarg"])
            return checker.auth_check(rules, call["fun"], arg, call["tgt"], call["tgt_type"])
        arg, kwarg = call["arg"], {}
        if call["client"] == "runner":
            arg, kwarg = salt.utils.args.parse_input(copy.deepcopy(arg), condition=False)
        arguments = {"arg": arg, "kwarg": kwarg | call["kwarg"]}
        return checker.spec_check(rules, call["fun"], arguments, call["client"])

    def is_allowed(rules, call):
        with contextlib.suppress(Exception):
            return verdict(rules, call) is True
        return False

    return [is_allowed(*case) for case in cases]


def typed(cases):
    """None for a value that JSON or msgpack cannot hold."""

    def read(text):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            value = salt.utils.args.parse_input([text], condition=False)
            salt.utils.msgpack.dumps(value)
            return json.loads(json.dumps(value, allow_nan=False))
        return None

    return list(map(read, cases))


def command_lines(cases):
    """What `salt` would publish, once a real shell has split each line."""
    script = "".join(f"printf '%s\\0' - {line}; printf '\\1'\n" for line in cases)
    split = subprocess.run(["sh", "-f"], input=script, capture_output=True, text=True, check=True)

    def published(words):
        parser = salt.utils.parsers.SaltCMDOptionParser()
        # Its own `parse_args` would also set up logging and read the config for each line.
        parser.options, parser.args = optparse.OptionParser.parse_args(parser, words)
        parser.config = {}
        parser._mixin_after_parsed()
        return salt.payload.loads(salt.payload.dumps(parser.config["arg"]))

    lines = [line.split("\0")[1:-1] for line in split.stdout.split("\1")[:-1]]
    return [published(["--", "*", "test.arg", *words]) for words in lines]


print(json.dumps(globals()[asked["question"]](asked["cases"])))
