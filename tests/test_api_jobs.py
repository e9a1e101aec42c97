"""Starting, reading and listing jobs on /api/v1."""

from lab import refusal, results


def test_a_job_answers_with_its_results(api):
    assert results(api.run("web*", "test.ping"), "return") == {"web1": True, "web2": True}


def test_a_target_that_matches_nobody_is_refused(api):
    problem = refusal(api.start, "nobody*", "test.ping")
    assert (problem.status, problem.code) == (422, "no_minions")


def test_a_finished_job_is_replayed_and_resumed(api, follow):
    jid = api.run("web1", "test.ping")["jid"]
    whole = follow(api, jid=jid)
    whole.until_end()
    assert whole.tags[-1] == f"saltgate/job/{jid}/done"
    rest = follow(api, jid=jid, after=whole.seen[0]["id"])
    rest.until_end()
    assert rest.seen == whole.seen[1:]
