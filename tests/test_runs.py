"""Where a job came from, how far a state run has come, and the steps of an orchestration."""

from lab import Api, refusal, results, wait_until


def state(function, **fields):
    return {function: [{name: value} for name, value in fields.items()]}


def test_each_job_names_its_source_and_a_scheduled_failure_is_not_ok(lab, api, write_sls, mark):
    sls = write_sls("", broken=state("test.fail_with_changes"))
    api.run("web2", "test.echo", mark)
    lab.master.salt("web2", "test.echo", mark)
    lab.sandbox.run(["salt-call", "-c", lab.minions["web2"].config_dir, "test.echo", mark])
    entry = {"function": "state.apply", "job_args": [sls], "job_kwargs": {"test": False}}
    api.run("web2", "schedule.add", mark, kwargs={**entry, "seconds": 3600, "persist": False})
    try:
        api.run("web2", "schedule.run_job", mark)

        def found(**query):
            jobs = api.get("/jobs", minion="web2", **query)["items"]
            return [
                (job["source"], job["ok"], job["master"])
                for job in jobs
                if job["args"] == [mark] and job["function"] in ("test.echo", "state.apply")
            ]

        wait_until(lambda: len(found()) == 4, "the scheduled run")
    finally:
        api.run("web2", "schedule.delete", mark, kwargs={"persist": False})
    by_people = [(source, True, "lab-master") for source in ("salt-call", "cli", "api")]
    assert found(source=["api", "cli", "salt-call"]) == by_people
    assert found(source="schedule", dry_run="false") == [("schedule", False, "lab-master")]
    assert "source" in refusal(api.get, "/jobs", source="cron").detail
    assert "parent" in refusal(api.get, "/jobs", parent="x").detail


def test_a_running_state_run_shows_how_far_it_has_come(api, write_sls, mark, release_file):
    sls = write_sls(
        "",
        watcher=state("test.succeed_without_changes", watch=["first"]),
        first=state("test.succeed_with_changes"),
        broken=state("test.fail_without_changes"),
        held=state("module.run", **{"lab.hold": [mark, str(release_file)]}),
        last=state("test.nop"),
    )
    with api.sse(tag="salt/job/*/prog/*") as salts:
        job = api.start("web1", "state.apply", sls, progress=True)
        assert (job["kwargs"], job["ok"]) == ({"state_events": True}, None)
        event = salts.until(f"salt/job/{job['jid']}/prog/web1/*")
        assert event["data"]["data"]["ret"]["__id__"] == "first"
    halfway = {"done": 3, "total": 5, "failed": 1, "last": "broken"}
    wait_until(lambda: results(api.job(job["jid"]), "progress") == {"web1": halfway}, "3 states")
    with api.sse(jid=job["jid"], tag="saltgate/*") as late:
        assert late.until("saltgate/job/*/progress/web1")["data"]["total"] == 5
        release_file.touch()
        late.until_end()
    whole = {"done": 5, "total": 5, "failed": 1, "last": "last"}
    counts = [event["data"] for event in late.seen if "/progress/" in event["tag"]]
    assert counts[-1].items() >= whole.items()
    assert "saltgate/gap" not in late.tags
    job = api.finished(job["jid"])
    assert (results(job, "progress"), job["ok"]) == ({"web1": whole}, False)
    assert refusal(api.start, "web1", "state.sls_id", "first", sls, progress=True).status == 422


def test_like_orchestrations_keep_their_own_steps_and_jobs(
    lab, new_gateway, write_sls, mark, release_file
):
    inner = write_sls("inner", deep=state("salt.function", name="test.ping", tgt="web2"))
    hold = {"name": "lab.hold", "tgt": "db1", "arg": [mark, str(release_file)]}
    sls = write_sls(
        "",
        aside=state("salt.function", name="test.echo", tgt="web1", arg=["a"], parallel=True),
        held=state("salt.function", **hold, require=["aside"]),
        nested=state("salt.runner", name="state.orchestrate", mods=inner),
        broken=state("test.fail_without_changes", comment="no luck"),
        skipped=state("salt.function", **hold, require=["broken"]),
    )
    runs_it = [{"@runner": ["state.orchestrate"]}]
    users = {"labadmin": [".*", "@runner", "@wheel"], "labops": runs_it, "labweb": runs_it}
    gateway = new_gateway({"external_auth": {"pam": users}}).start()
    admin = Api(gateway.login())
    callers = {name: Api(gateway.login(name)) for name in ("labops", "labweb")}
    call = {"kind": "runner", "function": "state.orchestrate", "args": [sls]}
    jids = {name: api.post("/jobs", call)["jid"] for name, api in callers.items()}
    wait_until(lambda: lab.minions["db1"].runs(mark) == 2, "both to be held")

    def tree(api, jid):
        steps = api.get(f"/jobs/{jid}/steps")
        assert steps["other_jobs"] == []
        jobs = [job for step in steps["items"] for job in step["jobs"]]
        assert all((job["parent"], job["parent_guessed"]) == (jid, False) for job in jobs)
        return [
            (step["id"], step["state"], [(job["function"], job["ok"]) for job in step["jobs"]])
            for step in steps["items"]
        ]

    aside = ("aside", "succeeded", [("test.echo", True)])
    for name, api in callers.items():
        assert tree(api, jids[name]) == [aside, ("held", "running", [("lab.hold", None)])]
    assert callers["labops"].get(f"/jobs/{jids['labweb']}/steps")["steps_hidden"]
    release_file.touch()
    for name, api in callers.items():
        with api.sse(jid=jids[name]) as stream:
            stream.until_end()
        assert {f"salt/run/{jids[name]}/args", f"saltgate/job/{jids[name]}/steps"} < {*stream.tags}
        assert api.finished(jids[name])["ok"] is False
        assert tree(api, jids[name]) == [
            aside,
            ("held", "succeeded", [("lab.hold", True)]),
            ("nested", "succeeded", [("state.orchestrate", True)]),
            ("broken", "failed", []),
            ("skipped", "failed", []),
        ]
        steps = api.get(f"/jobs/{jids[name]}/steps")
        assert (steps["total"], steps["items"][3]["comment"]) == (5, "no luck")
        nested = steps["items"][2]["jobs"][0]["jid"]
        assert tree(api, nested) == [("deep", "succeeded", [("test.ping", True)])]
        children = api.items("/jobs", source="orchestration", user=name)
        assert [job["eauth"] for job in children] == ["pam"] * 4
        for job in children:
            (record,) = admin.items("/audit", jid=job["jid"])
            told = [record[field] for field in ("user", "function", "subject")]
            assert told == [name, job["function"], job["parent"]]


def test_a_link_to_an_orchestration_of_salt_run_is_a_guess_until_it_returns(
    lab, api, write_sls, mark, release_file, in_background
):
    held = write_sls("held", held=state("module.run", **{"lab.hold": [mark, str(release_file)]}))
    sls = write_sls("", apply=state("salt.state", sls=held, tgt="db1"))
    running = in_background(lab.master.salt_run, "state.orchestrate", sls)
    wait_until(lambda: lab.minions["db1"].has_mark(mark), "the step to begin")
    jobs = api.get("/jobs", function="state.orchestrate", source="cli")["items"]
    (jid,) = [job["jid"] for job in jobs if job["args"] == [sls]]

    def only_step():
        (step,) = api.get(f"/jobs/{jid}/steps")["items"]
        (job,) = step["jobs"]
        assert (job["source"], job["parent"], job["eauth"]) == ("orchestration", jid, None)
        return step["id"], step["state"], step["guessed"], job["parent_guessed"]

    assert only_step() == ("apply", "running", True, True)
    release_file.touch()
    running.result()
    api.finished(jid)
    assert only_step() == ("apply", "succeeded", False, False)
