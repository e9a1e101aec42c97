"""What native functions refuse, and what sends them to Salt."""

import pytest
import yaml

from lab import PASSWORD

SERVED_BY = "X-Saltgate-Served-By"
#: Sends every recorded call to Salt. The master itself keeps its usual job cache.
MOVED_JOBS = {"ext_job_cache": "local_cache"}


def value(answer):
    """What a wheel function returned."""
    return answer.result["data"]["return"]


@pytest.fixture
def outside(lab, mark):
    """A folder beside all roots, and a link to it of the same name in each. It must not change."""
    folder = lab.folder / mark
    folder.mkdir()
    (folder / "kept.p").write_bytes(b"\xa6hidden")
    links = [root / mark for root in (lab.master.cache_dir, lab.file_root, lab.pillar_root)]
    for link in links:
        link.symlink_to(folder)
    yield folder
    for link in links:
        link.unlink()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"kept.p": b"\xa6hidden"}


def ways_out(root, outside):
    """Relative paths from `root` to `outside`."""
    up = "../" * len(root.relative_to(outside.parent).parts) + outside.name
    return [up, f"absent/../{up}", outside.name, f"{outside.name}/../{outside.name}"]


def cache_calls_out(lab, outside):
    places = [{"bank": "bank", "cachedir": str(outside)}, {"bank": ".", "cachedir": str(outside)}]
    places += [{"bank": way} for way in ways_out(lab.master.cache_dir, outside)]
    for place in places:
        yield "cache.list", place
        yield "cache.flush", place
    places = [{**place, "key": "kept"} for place in places]
    places += [
        {"bank": ".", "key": f"{way}/kept"} for way in ways_out(lab.master.cache_dir, outside)
    ]
    for place in places:
        for function in ("cache.fetch", "cache.store", "cache.flush"):
            yield function, {**place, "data": "changed"}


def test_the_cache_stays_in_its_folder(lab, admin, outside):
    for function, fields in cache_calls_out(lab, outside):
        answer = admin.runner(function, kwarg=fields, full_return=True)
        assert answer.headers[SERVED_BY] == "native"
        assert answer.result["data"]["success"] is False, (function, fields)
        assert "must stay inside" in answer.result["data"]["return"]


def test_an_absolute_bank_is_one_in_the_cache(admin, outside):
    assert admin.runner("cache.fetch", arg=[str(outside), "kept"]).result == {}


@pytest.mark.parametrize("bank", ["", ".", "/", "absent/.."])
def test_the_whole_cache_is_never_flushed(lab, admin, bank):
    assert "whole cachedir" in admin.runner("cache.flush", bank=bank).result
    assert lab.master.root_key_file.exists()


def test_the_cache_neither_lists_nor_forges_tokens(admin):
    assert "login tokens" in admin.runner("cache.list", bank="tokens").result
    for bank, key in (("tokens", "a" * 64), (".", "tokens/" + "a" * 64)):
        assert "login tokens" in admin.runner("cache.store", arg=[bank, key, {}]).result


@pytest.mark.parametrize("module", ["file_roots", "pillar_roots"])
def test_no_path_leaves_the_roots(lab, admin, outside, module):
    for way in [*ways_out(lab.file_root, outside), str(outside)]:
        for function in ("find", "read"):
            assert value(admin.wheel(f"{module}.{function}", path=f"{way}/kept.p")) == []
        for name in ("kept.p", "new/file"):
            refusal = value(admin.wheel(f"{module}.write", path=f"{way}/{name}", data="changed"))
            assert refusal.startswith(("Invalid path", "The path passed in"))
    (tree,) = value(admin.wheel(f"{module}.list_env")).values()
    assert tree[outside.name] == {}


def test_an_environment_does_not_leave_its_root(lab, new_gateway, outside):
    roots = {"__env__": [lab.folder / "srv/__env__"]}
    admin = new_gateway({"file_roots": roots}).start().login()
    assert "lab.sls" in admin.runner("fileserver.file_list", saltenv="pillar").result
    refusal = admin.runner("fileserver.file_list", saltenv=f"../{outside.name}").result
    assert "must not lead out" in refusal


def test_a_link_to_a_folder_above_is_listed_once(lab, new_gateway, mark):
    root = lab.folder / mark
    root.mkdir()
    (root / "again").symlink_to(root)
    admin = new_gateway({"file_roots": {"base": [root]}}).start().login()
    assert admin.runner("fileserver.dir_list").result == ["again"]


def test_what_is_refused_is_not_sent_to_salt_either(lab, new_gateway, outside):
    patterns = {"pillar_roots": {"base": [f"{lab.pillar_root}*"]}}
    recording = {"saltgate": {"record_reads": True}}
    admin = new_gateway({"cache": "redis", **patterns, **MOVED_JOBS, **recording}).start().login()
    for function, fields in cache_calls_out(lab, outside):
        assert "must stay inside" in admin.runner(function, kwarg=fields).error(400)
    for way in [*ways_out(lab.pillar_root, outside), str(outside)]:
        admin.wheel("pillar_roots.read", path=f"{way}/kept.p").error(400)
        admin.wheel("pillar_roots.write", path=f"{way}/kept.p", data="changed").error(400)
    admin.runner("auth.del_token", arg=[str(outside / "kept.p")]).error(400)
    admin.runner("event.send", tag="a\n\nb").error(400)
    admin.runner("error.error", name="print", message="x").error(400)
    admin.wheel("config.update_config", file_name="a", yaml_contents="text").error(400)
    admin.wheel("config.update_config", file_name="../a", yaml_contents={}).error(400)


def test_a_token_is_no_path(admin, outside):
    assert "not a path" in admin.runner("auth.del_token", arg=[str(outside / "kept.p")]).result


@pytest.mark.smoke
def test_a_deleted_token_stops_working(gateway, admin):
    login = {"username": "labweb", "password": PASSWORD, "eauth": "pam"}
    token = admin.runner("auth.mk_token", kwarg=login).result["token"]
    client = gateway.anonymous.using(token)
    assert client.local("web1", "test.ping").result == {"web1": True}
    assert admin.runner("auth.del_token", kwarg={"token": token}).result is True
    client.local("web1", "test.ping").error(401)


@pytest.mark.parametrize("tag", ["a\n\nb", "saltgate/gap", ""])
def test_an_event_cannot_pass_for_another(admin, tag):
    assert admin.runner("event.send", tag=tag, full_return=True).result["data"]["success"] is False


def test_error_calls_no_built_in(admin):
    answer = admin.runner("error.error", name="print", message="x").result
    assert answer.endswith("salt.exceptions.SaltException: x\n")


@pytest.mark.parametrize("client", ["wheel", "wheel_async"])
def test_config_apply_is_refused_and_the_masters_config_stays(lab, admin, client):
    config = lab.master.config_dir / "master"
    before = config.read_text()
    refusal = admin.call(client, "config.apply", key="timeout", value=6).error(400)
    assert "config.update_config" in refusal
    assert config.read_text() == before


@pytest.fixture
def editor(new_gateway):
    """A drop-in folder, a client with only the wheel, and one with full rights."""
    rules = {"labops": ["@wheel"], "labadmin": [".*", "@runner", "@wheel"]}
    gateway = new_gateway({"external_auth": {"pam": rules}}).start()
    return gateway.config_dir / "master.d", gateway.login("labops"), gateway.login("labadmin")


def update(client, name, contents):
    return client.wheel("config.update_config", file_name=name, yaml_contents=contents)


def test_a_config_file_stays_in_its_folder(editor, outside):
    folder, _, admin = editor
    folder.mkdir()
    (folder / "link.conf").symlink_to(outside / "kept.p")
    for name in ("../beside", str(outside / "new"), "sub/file", "link"):
        assert value(update(admin, name, {"a": 1})) == "Invalid path"
    assert [path.name for path in folder.parent.rglob("*.conf")] == ["link.conf"]


@pytest.mark.parametrize(
    "contents",
    [
        "timeout: 5",
        ["a"],
        None,
        {"worker_threads": "many"},
        {"cachedir": None},
        {"publish_port": 70000},
        {"include": "a.conf"},
        {"rest_cherrypy": {"debug": True}},
    ],
    ids=str,
)
def test_no_config_is_written_that_would_stop_a_start(editor, contents):
    folder, _, admin = editor
    assert "`yaml_contents` is refused" in value(update(admin, "a", contents))
    assert not folder.exists()


def test_only_the_map_that_was_checked_is_written(lab, editor):
    folder, limited, _ = editor
    rules = {"external_auth": {"pam": {"labops": [".*"]}}}
    contents = {"<<": rules, "a\nexternal_auth": 1, "b": "1\nexternal_auth: {}"}
    assert value(update(limited, "a", contents)) == "Wrote a.conf"
    read = "import json, sys; print(json.dumps(salt.config._read_conf_file(sys.argv[1])))"
    assert yaml.safe_load(lab.master.python(read, str(folder / "a.conf"))) == contents


@pytest.mark.parametrize("text", ["nodegroups: {a: b}\n", "<<: {include: none}\n", "a: [\n"])
def test_replacing_guarded_settings_needs_full_rights(editor, text):
    folder, limited, admin = editor
    folder.mkdir()
    (folder / "1.conf").write_text(text)
    (folder / "link.conf").symlink_to("1.conf")
    for name in ("1", 1, "link"):
        assert "full rights" in update(limited, name, {"a": 1}).error(401)
    limited.wheel("config.update_config", arg=["1", {}], kwarg={}).error(401)
    assert (folder / "1.conf").read_text() == text
    assert value(update(admin, "1", {"a": 1})) == "Wrote 1.conf"
    assert value(update(limited, "1", {"a": 2})) == "Wrote 1.conf"


def test_a_new_file_belongs_to_its_folders_owner(lab, new_gateway, mark):
    root = lab.folder / mark
    root.mkdir()
    lab.sandbox.run(["chown", "labops:", root])
    admin = new_gateway({"file_roots": {"base": [root]}}).start().login()
    admin.wheel("file_roots.write", path="new/file", data="")
    owners = {(path.stat().st_uid, path.stat().st_gid) for path in (root, *root.rglob("*"))}
    assert (root / "new/file").exists()
    assert owners == {(root.stat().st_uid, root.stat().st_gid)} != {(0, 0)}


@pytest.mark.parametrize(
    ("changes", "client", "function", "fields"),
    [
        ({"cache": "redis"}, "runner", "cache.grains", {"tgt": "web1"}),
        ({"minion_data_cache": False}, "wheel", "minions.connected", {}),
        ({"con_cache": True}, "wheel", "minions.connected", {}),
        ({"mine_get": {".*": [".*"]}}, "runner", "mine.get", {"arg": ["web1", "a"]}),
        ({"fileserver_backend": ["roots", "gitfs"]}, "runner", "fileserver.envs", {}),
        ({"file_roots": {"base": ["/srv/*"]}}, "wheel", "file_roots.list_env", {}),
        ({"pillar_roots": {"base": ["pillar"]}}, "wheel", "pillar_roots.list_env", {}),
        ({"keys.cache_driver": "mmap_key"}, "wheel", "key.list_all", {}),
        ({"eauth_tokens": "rediscluster"}, "runner", "auth.del_token", {"arg": ["a"]}),
        (MOVED_JOBS, "wheel", "file_roots.write", {"data": "", "path": "a", "saltenv": "absent"}),
        ({}, "runner", "fileserver.envs", {"backend": "-gitfs"}),
        ({}, "runner", "manage.present", {"subset": "web1"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_what_only_salt_can_answer_goes_to_salt(new_gateway, changes, client, function, fields):
    # The master has none of these settings, so it can answer where a worker would lack a server.
    admin = new_gateway({**changes, "saltgate": {"python_runners": "master"}}).start().login()
    answer = admin.call(client, function, **fields)
    assert answer.headers[SERVED_BY] == "master"
    assert "Exception occurred" not in str(answer.result)


def test_a_site_module_replaces_the_native_one_at_once(lab, new_gateway, mark):
    folder = lab.folder / mark
    folder.mkdir()
    admin = new_gateway({"runner_dirs": [folder], "wheel_dirs": [folder]}).start().login()
    assert admin.runner("fileserver.envs").result == ["base"]
    (folder / "fileserver.py").write_text("def envs():\n    return 'the site'\n")
    (folder / "minions.py").touch()
    answer = admin.runner("fileserver.envs")
    assert (answer.headers[SERVED_BY], answer.result) == ("worker", "the site")
    assert admin.wheel("minions.connected").headers[SERVED_BY] == "master"
    assert admin.runner("manage.present").headers[SERVED_BY] == "native"
