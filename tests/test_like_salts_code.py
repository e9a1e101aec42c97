"""Targets, rules and the typing of arguments beside Salt's own code, on generated inputs.

`SALTGATE_SEED` chooses other inputs.
"""

import json
import os
import random
import re
from pathlib import Path

import pytest

from lab import Api, Problem
from lab.settings import FULL_RIGHTS

HERE = Path(__file__).parent
WORDS = json.loads((HERE / "data/parser-words.json").read_text())
SITE = json.loads((HERE / "data/access-oracle.json").read_text())

GLOBS = ["*", "web*", "db?", "*1", "web1", "db2", "new1", "[wd]*[!2]", "WEB1", "ghost"]
PATHS = ["role", "os", "tags", "tags:0", "tags:-1", "site", "site:dc", "site:*", "*", "env", "no"]
VALUES = ["web", "db", "DEB*", "blue", "e?ge", "ams", "dc", "*", "prod", "t.st", "(web|db)$", ""]
REGEXES = ["web", ".*1$", r"\w+2", "(?!db)", "db|new", "(?i)WEB", r"[^d]eb\d\Z", ".{3}$"]
NETWORKS = ["10.0.1.0/24", "10.0.2.1", "10.0.0.0/8", "10.0.1.1/24", "::1", "10.0.1.0/31", "10"]
FUNCTIONS = ["test.ping", "test.arg", "test.arg_repr", "cmd.run", "testinfra.file"]
NAMES = [".*", "test.*", "test.arg$", "test.ping", "cmd", "(?!cmd)", "*", "arg", "key.*", "name_"]
ARGUMENTS = ["1", "01", "web1", "db1", "a b", "yes", "1\n", "[1]", "é", 1, 1.5, True, None, ["a"]]
PATTERNS = ["1$", "web", ".*", "True", r"\d+$", r"\['?[a1]", "None", "(?!db)", r"\w$", "(", None, 1]
# What the two dialects of regular expressions might read differently.
REGEX_WORDS = r"""web db 1 . * + ? *? *+ ++ | ^ $ ( ) (?: (?i) (?x) (?s) (?a) (?U) (?-i)
(?# (?= (?! (?<= (?<! (?> (?P<n> (?P=n) [ ] [^ a-z z-a - [:alpha:] {1} {1,} {,2} {2,1} { }
\d \w \W \s \b \B \A \Z \1 \0 \x77 \x{77} \167 \- # w""".split()  # noqa: SIM905


class Inputs(random.Random):
    def words(self, words, most):
        return "".join(self.choices(words, k=self.randint(1, most)))

    def some(self, make, most, least=0):
        return [make() for _ in range(self.randint(least, most))]

    def regex(self, usual):
        return self.choice(usual) if self.random() < 0.7 else self.words(REGEX_WORDS, 4)

    def simple_target(self):
        data = f"{self.choice(PATHS)}:{self.choice(VALUES)}"
        return self.choice(
            [
                ("glob", "", self.choice(GLOBS)),
                ("glob", "", self.choice(GLOBS)),
                ("pcre", "E@", self.regex(REGEXES)),
                ("list", "L@", ",".join(self.sample(GLOBS[3:], 2))),
                ("grain", "G@", data),
                ("grain_pcre", "P@", data),
                ("pillar", "I@", data),
                ("pillar_pcre", "J@", data),
                ("ipcidr", "S@", self.choice(NETWORKS)),
                ("compound", "", "N@" + self.choice([*SITE["settings"]["nodegroups"], "none"])),
            ]
        )

    def compound(self, depth=2):
        if depth == 0 or self.random() < 0.4:
            return "".join(self.simple_target()[1:])
        form = self.choice(
            ["{} and {}", "{} or {}", "{} not {}", "not {}", "( {} )", "( {} or {} )"]
        )
        return form.format(self.compound(depth - 1), self.compound(depth - 1))

    def target(self):
        kind, _, simple = self.simple_target()
        odd = self.words(WORDS["targets"], 5)
        return self.choice(
            [
                (kind, simple),
                ("compound", self.compound()),
                (self.choice([kind, "compound"]), odd),
                ("pcre", self.words(REGEX_WORDS, 4)),
            ]
        )

    def function_rule(self):
        condition = {
            "args": self.some(lambda: self.regex(PATTERNS), 1),
            "kwargs": {"match": self.regex(PATTERNS)} if self.random() < 0.4 else {},
        }
        name = self.regex(NAMES)
        return self.choice([name, {name: condition}, {name: [condition, "odd"]}])

    def rule(self):
        on_master = self.choice(["@runner", "@wheels", "@test", "@key", "@jobs", "@"])
        scope = self.choice([self.compound(), self.compound(), self.target()[1], "*", on_master])
        return self.choices(
            [{scope: self.some(self.function_rule, 3, 1)}, self.function_rule(), on_master],
            [12, 1, 1],
        )[0]

    def call(self):
        value = self.choice(ARGUMENTS)
        arguments = {
            "arg": self.some(lambda: self.choice(ARGUMENTS), 2),
            "kwarg": self.choice([{}, {"match": value}]),
        }
        kind, target = self.choice(
            [self.simple_target()[::2], ("compound", self.compound()), self.target()]
        )
        local = {"client": "local", "fun": self.choice(FUNCTIONS), "tgt": target, "tgt_type": kind}
        runner = {"client": "runner", "fun": "test.arg", **arguments}
        runner["arg"] = [*runner["arg"], *self.some(lambda: f"match={value}", 1)]
        # The one exception: Salt is asked about the real argument, which it never looks at itself.
        name = self.choice(GLOBS)
        wheel = {
            "client": "wheel",
            "fun": "key.name_match",
            "arg": [name],
            "kwarg": {"match": name},
        }
        return self.choices([local | arguments, runner, wheel], [8, 1, 1])[0]


@pytest.fixture
def inputs():
    return Inputs(int(os.environ.get("SALTGATE_SEED", "1")))


@pytest.fixture(scope="module")
def site(lab):
    """Settings for a fleet that exists only as keys and cached data."""
    folder = lab.master.root / "generated"
    for state in ("minions", "minions_pre", "minions_rejected", "minions_denied"):
        (folder / "pki" / state).mkdir(parents=True)
    for name in SITE["accepted_minions"]:
        (folder / "pki/minions" / name).write_text((lab.master.pki_dir / "master.pub").read_text())
    return SITE["settings"] | {"pki_dir": str(folder / "pki"), "cachedir": str(folder / "cache")}


@pytest.fixture(scope="module")
def ask_salt(lab, site):
    def ask(question, cases):
        file = lab.folder / "question.json"
        asked = {"minions": SITE["accepted_minions"], "settings": site, "question": question}
        file.write_text(json.dumps(asked | {"cases": cases}))
        return json.loads(lab.master.python((HERE / "salts_own_code.py").read_text(), str(file)))

    ask("fill_the_cache", [])
    return ask


@pytest.fixture(scope="module")
def gateway(lab, site, ask_salt):
    with lab.new_gateway(site | {"saltgate": {"audit_reads": False}}) as gateway:
        yield gateway.start()


def test_salt_finds_no_function_in_a_tasks_rule_that_has_an_empty_list(ask_salt):
    call = {"client": "local", "tgt": "*", "tgt_type": "glob", "arg": [], "kwarg": {}}
    calls = [call | {"fun": "cmd.run"}, call | {"client": "runner", "fun": "task.deploy"}]
    calls += [call | {"fun": "@task:deploy"}]
    cases = [[[rule], one] for rule in ("@task:deploy", {"@task:deploy": []}) for one in calls]
    # The one that passes would take along any other function of a list.
    assert ask_salt("are_allowed", cases) == [False, False, True, False, False, False]


def test_a_target_that_we_accept_matches_as_on_the_minions(gateway, ask_salt, inputs):
    api, targets = Api(gateway.login()), [inputs.target() for _ in range(2000)]
    differences, reached = [], 0
    for (kind, target), theirs in zip(targets, ask_salt("who_matches", targets), strict=True):
        try:
            preview = api.post("/preview", {"target": target, "target_type": kind})
        except Problem as problem:
            assert problem.status in (400, 422), problem  # noqa: PT017
            continue
        ours = [minion for minion in preview["minions"] if minion != "new1"]
        reached += bool(ours)
        # Only Salt can resolve a range cluster.
        if ours != theirs and "R@" not in target:
            differences.append((kind, target, ours, theirs))
    assert not differences, "\n".join(map(repr, differences))
    assert reached > 400


def is_allowed(client, call):
    if call["client"] != "local":
        given = call | {"arg": []} if call["client"] == "wheel" else call
        answer = client.post("/", [given])
        assert answer.status in (200, 401), answer
        return answer.status == 200
    names = {
        "tgt": "target",
        "tgt_type": "target_type",
        "fun": "function",
        "arg": "args",
        "kwarg": "kwargs",
    }
    answer = client.post("/api/v1/preview", {new: call[old] for old, new in names.items()})
    assert answer.status in (200, 400, 422), answer
    return answer.status == 200 and answer.json["allowed"] is True


def test_we_never_allow_what_salt_denies(gateway, ask_salt, inputs):
    cases, ours, user = [], [], None
    for _ in range(60):
        rules = inputs.some(inputs.rule, 4, 1)
        gateway.configure({"external_auth": {"pam": {"labadmin": FULL_RIGHTS, "labops": rules}}})
        assert gateway.reload()
        user = user or gateway.login("labops")
        for call in inputs.some(inputs.call, 20, 20):
            cases.append((rules, call))
            ours.append(is_allowed(user, call))
    verdicts = list(zip(cases, ours, ask_salt("are_allowed", cases), strict=True))
    too_lax = [case for case, we_do, salt_does in verdicts if we_do and not salt_does]
    assert not too_lax, "\n".join(map(repr, too_lax))
    # Refusing everything would pass too.
    assert 100 < sum(salt_does for *_, salt_does in verdicts) / 2 < sum(ours) < len(ours) / 2


def test_arguments_are_typed_as_salt_types_them(gateway, ask_salt, inputs):
    admin = gateway.login()
    texts = [inputs.words(WORDS["yaml"], 5) for _ in range(3000)]
    texts += [f"[{inputs.words(WORDS['yaml'], 3)}]" for _ in range(1000)]
    texts += [inputs.words([*"0179_.:+-e", "0x", "0b"], 6) for _ in range(1000)]
    texts += [f"key{number}={text}" for number, text in enumerate(texts[::9])]
    # The known differences, which docs/testing.md lists.
    texts = [text for text in texts if not re.search(r"\?\s*[],]|![^ ]*,|!!binary|0[bx]_+\b", text)]
    cases = [case for case in zip(texts, ask_salt("typed", texts), strict=True) if case[1]]
    assert len(cases) > 0.99 * len(texts)

    def differences(cases):
        ours = admin.runner("test.raw_arg", arg=[text for text, _ in cases]).result
        theirs = {
            "args": [value for _, (positional, _) in cases for value in positional],
            "kwargs": {name: value for _, (_, named) in cases for name, value in named.items()},
        }
        if json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True):
            return []
        if len(cases) == 1:
            return [(cases[0][0], ours, theirs)]
        return differences(cases[: len(cases) // 2]) + differences(cases[len(cases) // 2 :])

    found = [one for at in range(0, len(cases), 500) for one in differences(cases[at : at + 500])]
    assert not found, "\n".join(map(ascii, found))


def test_a_line_is_read_as_a_shell_and_the_salt_command_read_it(gateway, ask_salt, inputs):
    api = Api(gateway.login())
    parts = ["a", " ", " ", "'", '"', "\\", "k=", "1.10", "no", "$", "#", "é", "*", "--o=", "'a b'"]
    parts += ["'{v: 7}'", """'{"v": 1.10}'""", "[1,b]", "'\"1\"'", "2" * 20, "1" * 20, "=", "|"]
    ours = {}
    for line in sorted({inputs.words(parts, 6) for _ in range(400)}):
        try:
            read = api.post("/arguments", {"line": line})
        except Problem as problem:
            assert problem.status == 422, problem  # noqa: PT017
            continue
        keywords = [{"__kwarg__": True, **read["kwargs"]}] if read["kwargs"] else []
        ours[line] = read["args"] + keywords
    assert len(ours) > 150
    theirs = dict(zip(ours, ask_salt("command_lines", list(ours)), strict=True))
    assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1)
