"""The calls with which each native function is compared with Salt's own.

`$JID` stands for a finished job, and `$CACHE` for the master's cachedir.
"""

import msgpack
import yaml

from lab import PASSWORD
from native_comparison import Case

PEM = r"-----BEGIN ([A-Z ]+)-----.*-----END \1-----\n?"
TOKEN = "ab" * 32
CASES = []


def add(family, functions, *, given=None, varying=(), writes=False, adjust=None, on=None, **fields):
    for function in functions.split():
        case = Case(f"{family}.{function}", fields, given, varying, writes, adjust)
        case.releases = on or case.releases
        CASES.append(case)


def runner(functions, **options):
    add("runner", functions, **options)


def wheel(functions, **options):
    add("wheel", functions, **options)


def ghost(lab):
    """An accepted key with no minion."""
    lab.master.offer_key("ghost", "minions")


def cached(*files):
    def write(lab):
        for name, value in files:
            path = lab.master.cache_dir / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgpack.packb(value))

    return write


def beyond_json(lab):
    """Cached data with types that a rewrite through JSON would lose."""
    odd = {"bytes": b"\xff\x00", 80: 1.0, "time": msgpack.ExtType(78, b"20260102T03:04:05.000006")}
    if lab.release == "3008":
        files = {"grains/web1.p": odd, "pillar/web1.p": odd, "mine/web1.p": {"a": 1, "b": odd}}
    else:
        files = {"data.p": {"grains": odd, "pillar": odd}, "mine.p": {"a": 1, "b": odd}}
        files = {f"minions/web1/{name}": value for name, value in files.items()}
    cached(*files.items())(lab)


def without(*parts):
    def adjust(seen):
        for part in parts:
            del seen[part]

    return adjust


def no_kept_listing(seen):
    """Salt keeps a listing on disk, and the gateway needs none."""
    seen["files"] = {name: file for name, file in seen["files"].items() if "file_lists" not in name}


def records_in(seen):
    records = [seen["answer"], *(event["data"] for event in seen["events"])]
    for call in seen["stored"]:
        records += [call["load"]["return"], call["result"]["return"]]
    return records


def unstamped_argument(seen):
    """Salt stamps the caller's own map, which then shows so in the call's record."""
    for record in records_in(seen):
        for keywords in record.get("fun_args", ()):
            keywords["data"].pop("_stamp", None)


def change_returns(seen, change):
    for record in records_in(seen):
        if "return" in record:
            record["return"] = change(record["return"])


def in_any_order(seen):
    change_returns(seen, sorted)


def calls_on_master(lab):
    """One that runs, one whose process is gone, and one whose process is now another program's."""
    running = int((lab.master.root / "var/run/salt-master.pid").read_text())
    call = {"fun": "runner.state.orch", "jid": "20260102030405000006"}
    cached(*((f"proc/{pid}", {**call, "pid": pid}) for pid in (running, 2**22 + 1, 1)))(lab)


def without_itself(seen):
    """On 3008 Salt's `jobs.master` finds its own process. Salt alone removes ended calls' files."""
    seen["files"] = {
        name: file for name, file in seen["files"].items() if file or "proc" not in name
    }
    change_returns(
        seen, lambda calls: [call for call in calls if call["fun"] != "runner.jobs.master"]
    )


def events_in_any_order(seen):
    seen["events"].sort(key=lambda event: (event["tag"], str(event["data"].get("id"))))


def progress_in_any_order(seen):
    """Minions answer in any order."""
    for event in seen["events"]:
        event["data"]["message"] = "".join(sorted(event["data"].get("message", "")))
    seen["events"].sort(key=lambda event: (event["tag"], event["data"]["message"]))


def as_settings(seen):
    for name, (mode, owner, text) in seen["files"].items():
        seen["files"][name] = mode, owner, text and yaml.safe_load(text)


def as_lifetime(seen):
    """A token's record with its lifetime for its times. Salt alone stores it with the call."""
    del seen["stored"]
    if token := seen["answer"]["return"]:
        token["expire"] = round(token["expire"] - token.pop("start"))
    seen["files"] = {name: file[:2] for name, file in seen["files"].items()}


runner("jobs.list_job jobs.lookup_jid", jid="$JID", display_progress=True)
runner("jobs.print_job jobs.exit_success", arg=["$JID"])
runner("jobs.lookup_jid", jid="20010203040506070809")
runner("jobs.lookup_jid")
runner("jobs.list_jobs", search_metadata={"case": "native"}, display_progress=True)
runner("jobs.list_jobs_filter", count=2)
runner("jobs.last_run", function="test.ech?", target="*")
runner("jobs.active", display_progress=True, adjust=progress_in_any_order)
runner("jobs.master", given=calls_on_master, adjust=without_itself)

wheel("key.list_all key.master_key_str key.finger_master")
wheel("minions.connected", adjust=in_any_order)
wheel("key.list", match="un")
wheel("key.name_match key.print key.finger", match="web*,pending1,denied?")
wheel("key.glob_match", match="*1", on=("3008",))
wheel("key.gen", id_="new", varying=(PEM,), adjust=without("stored"))
wheel("key.gen_accept", id_="new_1", varying=(PEM,), adjust=without("stored"), writes=True)
MOVES = {"writes": True, "adjust": events_in_any_order}
wheel("key.accept", match="pending*,rejected1", **MOVES)
wheel("key.accept", match="rejected1", include_rejected=True, **MOVES)
wheel("key.reject", match="pending1,web1", **MOVES)
wheel("key.delete", match="pending?,db1", **MOVES)
wheel(
    "key.accept_dict key.reject_dict key.delete_dict", match={"minions_pre": ["pending2"]}, **MOVES
)

BRIEFLY = {"kwarg": {"timeout": 2, "gather_job_timeout": 1}, "given": ghost}
runner("manage.status", **BRIEFLY)
runner("manage.down", removekeys=True, writes=True, **BRIEFLY)
runner("manage.up", tgt="role:db", tgt_type="grain")
runner("manage.status", tgt="nobody")
runner("manage.versions", given=ghost)
runner("manage.list_state manage.present manage.joined", given=ghost)
runner("manage.allowed", show_ip=True)
runner("manage.alived", subset=["web1", "nobody"])
runner("manage.reaped", subset=[])
runner("manage.list_not_state manage.not_present manage.not_joined", given=ghost)
runner("manage.not_allowed", show_ip=True, given=ghost)
runner("manage.not_alived", subset=["web1", "ghost"], given=ghost)
runner("manage.not_reaped", subset=[], given=ghost)

runner("cache.grains cache.mine", tgt="*", given=ghost)
runner("cache.grains cache.mine", tgt="nobody")
runner("cache.pillar", tgt="G@role:db or ghost", tgt_type="compound", given=ghost)
runner("cache.pillar cache.clear_all")
CLEARS = {"tgt": "web*", "given": beyond_json, "writes": True}
runner("cache.clear_grains cache.clear_pillar cache.clear_mine cache.clear_all", **CLEARS)
runner("cache.clear_mine_func", clear_mine_func_flag="a", **CLEARS)
BANK = cached(("bank/app.p", {"a": [1, "é"]}), ("bank/inner/x.p", 1), ("bank/one.p", {"k": 2}))
runner("cache.store", arg=["bank/new", "k"], data={"b": [1.5, None, "é"], "a": -1}, writes=True)
runner("cache.store", arg=["/inner", "x", 2], cachedir="$CACHE/bank", given=BANK, writes=True)
runner("cache.fetch", arg=["bank", "app"], given=BANK)
runner("cache.fetch", arg=["bank/one", "k"], given=BANK)
runner("cache.fetch cache.flush", arg=["bank", "absent"], given=BANK)
runner("cache.list", bank="bank", given=BANK, adjust=in_any_order)
runner("cache.flush", arg=["bank", "app"], given=BANK, writes=True)
runner("cache.flush", bank="bank", given=BANK, writes=True)

runner("mine.get", arg=["*", "role"])
runner("mine.get", tgt="I@tier:front", tgt_type="compound", kwarg={"fun": "role,test.ping,for_db"})
runner("mine.get", tgt="tier:fr*", tgt_type="pillar", kwarg={"fun": "role"})
runner("mine.update", tgt="db1", clear=True)
SINCE_3007 = ("3007", "3008")
runner("match.compound_matches", arg=["G@role:web and not db*", "web1"], on=SINCE_3007)
runner("match.compound_matches", arg=["I@tier:fr*", "web1"], on=SINCE_3007)
runner("match.compound_matches", arg=["not G@role:web", "ghost"], given=ghost, on=SINCE_3007)

LISTS = "fileserver.file_list fileserver.dir_list fileserver.empty_dir_list fileserver.symlink_list"
runner("fileserver.envs")
runner("fileserver.envs", sources=True, backend="roots")
runner(LISTS, saltenv="dev", adjust=no_kept_listing)
runner("fileserver.file_list", saltenv="branch", adjust=no_kept_listing)
KEPT = cached(("file_lists/roots/old.p", {}), ("file_lists/roots/older.p", {}))
runner("fileserver.clear_file_list_cache", saltenv="old, other", given=KEPT, writes=True)

for module in ("file_roots", "pillar_roots"):
    for path in ("top.sls", "binary", "controls", "to_top", "absent", "deep"):
        wheel(f"{module}.find {module}.read", path=path, saltenv="dev")
    wheel(f"{module}.list_env", saltenv="dev")
    wheel(f"{module}.list_env {module}.find", arg=["absent"], kwarg={})
    wheel(f"{module}.list_roots")
    wheel(f"{module}.write", data="é: 1\n", path="new/a.sls", saltenv="dev", index=1, writes=True)
    wheel(f"{module}.write", data="changed", path="to_top", saltenv="dev", writes=True)
    for refused in ({"path": "../x"}, {"path": "/x"}, {"index": 5}, {"saltenv": "absent"}):
        wheel(f"{module}.write", **{"data": "x", "path": "x", **refused})

SETTINGS = {"note": {"yes": "no", "<<": {"a": 1}, "text": "a: 1\nb", "list": [1.5, None, "010"]}}
wheel(
    "config.update_config", file_name="a", yaml_contents=SETTINGS, writes=True, adjust=as_settings
)

LOGIN = {"username": "labweb", "password": PASSWORD, "eauth": "pam"}
TOKENS = {"varying": ("[0-9a-f]{64}",), "adjust": as_lifetime}
runner("auth.mk_token", kwarg={**LOGIN, "token_expire": 60}, writes=True, **TOKENS)
runner(
    "auth.mk_token",
    kwarg={**LOGIN, "username": "labadmin", "token_expire": 60},
    writes=True,
    **TOKENS,
)
runner("auth.mk_token", kwarg={**LOGIN, "password": "wrong"}, **TOKENS)
# On 3008 Salt finds only a file in the older form.
OLD_TOKEN = cached((f"tokens/{TOKEN}", {"expire": 4e9}))
REMOVAL = {"arg": [TOKEN], "varying": (f"{TOKEN}|<redacted>",)}
runner("auth.del_token", given=OLD_TOKEN, writes=True, **REMOVAL)
runner("auth.del_token", **REMOVAL)

runner(
    "event.send", tag="lab/sent", data={"n": [1, 2], "_stamp": "mine"}, adjust=unstamped_argument
)
runner("event.send", tag="lab/sent", data=[1])
runner("salt.execute", kwarg={"tgt": "*", "fun": "test.echo", "arg": ["x"], "full_return": False})
runner(
    "salt.execute",
    arg=["role:db", "grains.get"],
    tgt_type="grain",
    kwarg={"kwarg": {"key": "role"}},
)
runner("salt.execute", arg=["nobody", "test.ping"])
runner("survey.hash", arg=["*", "grains.item", "role"])
runner("survey.diff", arg=["(web|db)1", "test.ping"], tgt_type="pcre", survey_sort="up")

runner("test.arg test.raw_arg", arg=["1", "a=b"], kwarg={"__hidden": 1})
runner("test.arg", data={"a": 1})
runner("test.metasyntactic test.stdout_print test.stream")
runner("test.metasyntactic", locality="uk")
runner("test.sleep", s_time=0.1)
for family in ("runner", "wheel"):
    add(family, "error.error")
    for name in ("SaltRunnerError", "ValueError", "NoSuchError", "TypeError"):
        add(family, "error.error", name=name, message="boom")
