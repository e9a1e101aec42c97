"""The native `jobs` runner and Salt's command line see the same jobs."""

import shutil
from datetime import UTC, datetime

import pytest
import yaml

from lab import crowd, wait_until
from lab.nodes import is_probe


def native(admin, function, /, **arguments):
    answer = admin.runner(function, **arguments)
    assert answer.headers["X-Saltgate-Served-By"] == "native"
    return answer.result


def finished_job(admin, client, text):
    result = client.local(
        "web*", "test.echo", text, full_return=True, metadata={"ticket": text}
    ).result
    jid = result["web1"]["jid"]
    # The master fires a return before it writes it.
    wait_until(lambda: len(native(admin, "jobs.lookup_jid", jid=jid)) == 2, "both returns")
    return jid


@pytest.mark.smoke
def test_salt_run_finds_our_job_under_the_callers_name(lab, admin, web, mark):
    jid = finished_job(admin, web, mark)
    assert lab.master.salt_run("jobs.lookup_jid", jid) == {"web1": mark, "web2": mark}
    job = lab.master.salt_run("jobs.list_job", jid)
    assert job["User"] == "labweb"
    assert job == native(admin, "jobs.list_job", jid=jid)


def test_we_find_a_job_of_the_salt_command(lab, admin, mark):
    native(admin, "jobs.list_jobs")
    assert lab.master.salt("db1", "test.echo", mark) == {"db1": mark}
    jobs = native(admin, "jobs.list_jobs", search_function="test.echo").values()
    assert [job["User"] for job in jobs if job["Arguments"] == [mark]] == ["root"]


def test_lookups_answer_as_salts_own(admin, salt_api, mark):
    jid, theirs = finished_job(admin, admin, mark), salt_api.login()
    for function, arguments in [
        ("jobs.print_job", {"jid": jid}),
        ("jobs.exit_success", {"jid": jid}),
        ("jobs.list_job", {"jid": "20200102030405060708"}),
        ("jobs.list_jobs", {"search_metadata": {"ticket": mark}}),
        ("jobs.last_run", {"metadata": {"ticket": mark}}),
    ]:
        ours = native(admin, function, **arguments)
        assert ours
        assert ours == theirs.runner(function, **arguments).result, function


def test_list_jobs_filter_gives_the_newest(admin, mark):
    jids = [finished_job(admin, admin, mark) for _ in range(2)]
    newest = native(admin, "jobs.list_jobs_filter", count=2)
    # A probe may take the place of the older job.
    ours = [job["JID"] for job in newest if not is_probe(job["User"], job["Function"])]
    assert (len(newest), ours) == (2, jids[2 - len(ours) :])
    assert min(job["JID"] for job in newest) >= jids[0]


def test_active_shows_a_job_while_it_runs(lab, admin, mark, release_file):
    jid = admin.local_async("web1", "lab.hold", mark, str(release_file)).result["jid"]
    wait_until(lambda: lab.minions["web1"].has_mark(mark), "the job to start")
    job = native(admin, "jobs.active")[jid]
    assert (job["Function"], job["User"]) == ("lab.hold", "labadmin")
    assert [list(process) for process in job["Running"]] == [["web1"]]


def test_a_job_that_left_the_cache_leaves_the_listing(lab, admin, mark):
    jid = finished_job(admin, admin, mark)
    assert jid in native(admin, "jobs.list_jobs")
    files = lab.master.cache_dir.glob("jobs/*/*/jid")
    shutil.rmtree(next(file.parent for file in files if file.read_text() == jid))
    wait_until(lambda: jid not in native(admin, "jobs.list_jobs"), "the job to go", 10)


def test_a_listing_is_not_stored_as_one_more_job(lab, admin):
    before = lab.master.cached_jids()
    for _ in range(2):
        jobs = native(admin, "jobs.list_jobs").items()
        assert {jid for jid, job in jobs if not is_probe(job["User"], job["Function"])} == before
    assert lab.master.cached_jids() == before


@pytest.mark.smoke
def test_a_job_written_by_another_process_is_in_the_very_next_listing(lab, admin):
    for _ in range(20):
        jid = crowd.add_job(lab.master, datetime.now(UTC), "test.ping", {"web1": (True, 0)})
        assert native(admin, "jobs.list_jobs")[jid]["Target"] == ["web1"]
        assert jid in [job["JID"] for job in native(admin, "jobs.list_jobs_filter", count=20)]


@pytest.mark.smoke
def test_a_listing_is_the_same_in_json_in_yaml_and_in_a_full_return(admin, mark):
    finished_job(admin, admin, mark)
    for function, arguments in [
        ("jobs.list_jobs", {"search_function": "test.echo", "outputter": "nested"}),
        ("jobs.list_jobs_filter", {"count": "many"}),
        ("cache.grains", {"tgt": "*"}),
        ("cache.pillar", {}),
    ]:
        plain = native(admin, function, **arguments)
        assert plain
        assert native(admin, function, full_return=True, **arguments)["data"]["return"] == plain
        command = {"client": "runner", "fun": function, **arguments}
        in_yaml = admin.post("/", [command], {"Accept": "application/x-yaml"})
        assert yaml.safe_load(in_yaml.body) == {"return": [plain]}
