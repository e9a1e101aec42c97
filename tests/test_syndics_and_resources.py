"""What only Salt 3008 has: resources, a new tag for syndics' announcements, and new cache banks."""

import pytest

from lab import Api, refusal, results, wait_until
from lab.services import Redis
from lab.settings import IMPATIENT

pytestmark = pytest.mark.only_on("3008")

SYNDIC = "lab-master2"
RESOURCES = {"web1": ["r1", "r2"], "db1": ["r3"]}

# Stands beside the dummy type's own `test` module. Each resource is let go by a file of its own.
HOLD = """
import os, pathlib, time

def hold(folder):
    own = pathlib.Path(folder, __resource__["id"])
    own.with_suffix(".pid").write_text(str(os.getpid()))
    deadline = time.monotonic() + 120
    while not own.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return True
"""


@pytest.fixture(scope="module")
def lab(make_lab):
    lab = make_lab(topology="syndic", minions=RESOURCES)
    (lab.pillar_root / "lab.sls").write_text(
        f"tier: {{{{ grains.id }}}}\n"
        f"resources: {{dummy: {{resource_ids: {{{{ {RESOURCES}.get(grains.id, []) }}}} }} }}\n"
    )
    modules = lab.folder / "extensions/resources/dummy/modules"
    modules.mkdir(parents=True)
    # For a name that the minion itself lacks, it would load every module before it returns.
    (modules / "lab.py").write_text(HOLD)
    lab.master.configure(Redis(lab.sandbox, lab.reserve_port()).start().master_settings)
    with lab:
        lab.wait_for_minions(["r1", "r2", "r3"])
        yield lab


@pytest.fixture(scope="module")
def api(lab):
    return Api(lab.new_gateway(IMPATIENT).start().login())


def once(api, jid, expected):
    """The job, as soon as these minions have these outcomes."""

    def find():
        job = api.job(jid, wait_seconds=0.3)
        return job if results(job).items() >= expected.items() or job["state"] == "done" else None

    job = wait_until(find, f"the outcomes {expected}")
    assert results(job).items() >= expected.items(), job
    return job


def test_grains_and_pillar_are_read_from_their_banks_in_redis(api):
    target = {"target": "G@role:web and I@tier:web1", "target_type": "compound"}
    (minion,) = api.items("/minions", **target, grains="role")
    assert (minion["id"], minion["grains"]) == ("web1", {"role": "web"})


def test_a_slow_job_behind_syndics_is_followed_and_no_minion_can_add_to_it(
    lab, api, mark, release_file
):
    jid = api.start("edge1", "lab.hold", mark, str(release_file))["jid"]
    once(api, jid, {"edge1": "running"})
    for tag in (f"syndic/{SYNDIC}/{jid}", f"syndic/{SYNDIC}/salt/job/{jid}/new"):
        preload = {"jid": jid, "minions": ["forged"]}
        sending = api.start("web1", "event.send", tag, kwargs={"preload": preload})["jid"]
        assert results(once(api, sending, {"web1": "succeeded"}), "return") == {"web1": True}
    # What a syndic relays of another below it, whose key its own master takes for a minion's.
    for path, minion in ((SYNDIC, "inner"), (f"{SYNDIC}/syndic/inner", "deep1")):
        lab.master.fire_event(
            f"syndic/{path}/salt/job/{jid}/new", {"jid": jid, "minions": [minion]}
        )
    others = {"inner": "not_targeted", "deep1": "unresponsive"}
    once(api, jid, others)
    release_file.touch()
    job = api.finished(jid)
    assert (results(job), job["warnings"]) == ({"edge1": "succeeded", **others}, [])
    assert f"behind the syndic {SYNDIC}" in results(job, "reason")["deep1"]


def test_a_syndics_announcement_is_shown_to_those_who_see_the_job(login_with, api, mark):
    owner = Api(login_with([{"edge*": ["test.*"]}]))
    with owner.sse() as events:
        others = api.start("edge1", "lab.mark", mark)["jid"]
        once(api, others, {"edge1": "succeeded"})
        own = owner.start("edge1", "test.ping")["jid"]
        events.until(f"syndic/{SYNDIC}/salt/job/{own}/new")
    assert others not in str(events.tags)


def test_a_limited_users_target_for_a_syndic_reaches_no_resource(login_with):
    limited = Api(login_with([{"edge*": ["test.*"]}], **IMPATIENT))
    targets = [("edge*", "glob"), ("edge.*|r1", "pcre"), (["edge1"], "list")]
    jobs = [limited.start(target, "test.ping", target_type=kind) for target, kind in targets]
    for job in jobs:
        assert results(limited.finished(job["jid"])) == {"edge1": "succeeded"}
    assert refusal(limited.start, ["edge1", "r1"], "test.ping").status == 403


# The last, since it leaves db1 dead.
def test_jobs_on_resources_are_followed_through_their_minions(lab, api, mark):
    def hold(target, kind="compound"):
        folder = lab.folder / f"{mark}-{len(list(lab.folder.glob(f'{mark}-*')))}"
        folder.mkdir()
        return folder, api.start(target, "lab.hold", str(folder), target_type=kind)["jid"]

    def pid_of(folder, resource):
        file = folder / f"{resource}.pid"
        return wait_until(lambda: file.exists() and file.read_text(), f"{resource} to start")

    (lab.file_root / "marked.sls").write_text(
        f"it:\n  cmd.run:\n    - name: touch {lab.folder / mark}\n"
    )
    killed_folder, killed = hold("T@dummy:r1")
    pair_folder, pair = hold(["r1", "r2"], "list")
    _, orphan = hold("T@dummy:r3")
    once(api, killed, {"r1": "running"})
    once(api, pair, {"r1": "running", "r2": "running"})
    once(api, orphan, {"r3": "running"})

    # Its return removes the one record that the minion has of both processes.
    (pair_folder / "r1").touch()
    # Before the kill, so that the round which finds the killed job lost also comes after this.
    once(api, pair, {"r1": "succeeded"})
    lab.sandbox.run(["sh", "-c", f"kill -9 {pid_of(killed_folder, 'r1')}"])
    lab.minions["db1"].kill()
    try:
        state_run = api.start("web?", "state.apply", "marked")["jid"]
        assert results(api.finished(killed)) == {"r1": "lost"}
        job = api.finished(orphan)
        assert results(job) == {"r3": "offline"}
        assert "Its managing minion db1 answered no probe" in results(job, "reason")["r3"]

        job = api.finished(state_run)
        assert (lab.folder / mark).exists()
        assert results(job)["web1"] == "lost"
        assert "its own states may have been applied" in results(job, "reason")["web1"]
        once(api, pair, {"r1": "succeeded", "r2": "running"})
    finally:
        (pair_folder / "r2").touch()
    assert results(api.finished(pair)) == {"r1": "succeeded", "r2": "succeeded"}


def test_a_minion_behind_a_syndic_has_a_status(api):
    jid = api.run("edge1", "state.single", "test.fail_without_changes", "behind")["jid"]
    (failed,) = api.items("/status/minions", status="failed", target="edge*")
    assert (failed["jid"], failed["failed_states"][0]["id"]) == (jid, "behind")
