"""Each native function beside Salt's own, on one master: answer, events, files and job cache."""

import json

import pytest

from lab import wait_until
from native_cases import CASES
from native_comparison import observe


def plant_tree(top):
    """Two roots with all that a listing or a read can stumble on."""
    files = {
        "one/top.sls": b"first: \xc3\xa9\n",
        "one/binary": b"\x00\x01",
        "one/controls": b"\x01\x02\x03a",
        "one/deep/er/init.sls": b"",
        "one/deep/notes.swp": b"ignored by a glob",
        "one/deep/.git/HEAD": b"ignored by a regular expression",
        "two/top.sls": b"second\n",
        "beside/file": b"",
        "envs/branch/only.sls": b"",
    }
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content)
    (top / "one/top.sls").chmod(0o640)
    (top / "one/empty").mkdir()
    links = {"to_top": "top.sls", "to_deep": "deep", "broken": "gone", "out": top / "beside"}
    for name, target in {**links, "deep/up": "../top.sls"}.items():
        (top / "one" / name).symlink_to(target)


@pytest.fixture(scope="module")
def compared(make_lab):
    """A lab with both servers, and the values that the cases leave open."""
    settings = {
        "rotate_aes_key": False,
        "timeout": 3,
        "gather_job_timeout": 2,
        "token_expire_user_override": {"pam": ["labweb"]},
        "file_ignore_glob": "*.swp",
        "file_ignore_regex": [r"/\.git($|/)"],
        "saltgate": {"record_reads": True},
    }
    lab = make_lab(master_settings=settings, minion_settings={"mine_functions": {"test.ping": []}})
    top = lab.folder / "srv/tree"
    plant_tree(top)
    more = {"dev": [top / "one", f"{top}/two/"], "__env__": [top / "envs/__env__"]}
    kinds = ("file_roots", "pillar_roots")
    lab.master.configure({kind: {**lab.master.settings[kind], **more} for kind in kinds})
    with lab:
        ours, theirs = lab.gateway().login(), lab.salt_api().login()
        for state in ("pending", "rejected", "denied"):
            for number in "12":
                lab.master.offer_key(state + number, f"minions_{state.replace('pending', 'pre')}")
        role = {"mine_function": "grains.get", "key": "role"}
        ours.local("*", "mine.update")
        ours.local("*", "mine.send", "role", kwarg=role)
        ours.local("*", "mine.send", "for_db", kwarg={**role, "allow_tgt": "db*"})
        wait_until(
            lambda: all(len(mine) == 3 for mine in ours.runner("cache.mine").result.values()),
            "the mine to fill",
        )
        echoed = ours.local("*", "test.echo", "hi", metadata={"case": "native"}, full_return=True)
        values = {"$JID": echoed.result["web1"]["jid"], "$CACHE": str(lab.master.cache_dir)}
        yield lab, ours, theirs, values


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.function)
def test_a_native_function_does_what_salts_own_does(compared, case):
    lab, ours, theirs, values = compared
    if lab.release not in case.releases:
        family, function = case.function.split(".", 1)
        answer = ours.call(family, function, **case.fields)
        # Where Salt lacks the function, the gateway does not offer it either.
        assert answer.headers.get("X-Saltgate-Served-By") != "native"
        return
    fields = json.dumps(case.fields)
    for name, value in values.items():
        fields = fields.replace(name, value)

    _, expected = observe(lab, ours, theirs, case, json.loads(fields))
    answer, seen = observe(lab, ours, ours, case, json.loads(fields))

    assert answer.headers["X-Saltgate-Served-By"] == "native"
    for part in expected:
        assert seen[part] == expected[part], part
    assert bool(seen["files"]) == case.writes
    assert len(seen["events"]) >= 2
    assert len(seen.get("stored", "-")) == 1
