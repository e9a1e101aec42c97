//! Exit statuses.

use serde_json::{Value, json};

use crate::mock::{JID, Mock, job, key_held, ok, problem, reply, result, rollout, with};

fn job_of(outcomes: &str) -> Value {
    let results = outcomes.split_whitespace().enumerate();
    job(&Vec::from_iter(results.map(|(at, it)| result(&format!("m{at}"), it, Value::Null))))
}

#[test]
fn a_job_exits_by_its_worst_minion_and_master() {
    let part = |state| json!({"ok": false, "warnings": ["b"], "masters": [{"master": "b", "state": state}]});
    for (outcomes, changes, status) in [
        ("succeeded succeeded", json!({}), 0),
        ("succeeded not_targeted", json!({"ok": true}), 0),
        ("succeeded failed", json!({}), 1),
        ("lost", json!({}), 1),
        ("failed offline running", json!({}), 1),
        ("succeeded offline", json!({}), 3),
        ("succeeded unresponsive", json!({}), 3),
        ("succeeded running", json!({}), 3),
        ("pending", json!({}), 3),
        ("succeeded", json!({"ok": false, "warnings": ["A syndic is silent."]}), 3),
        ("", json!({"warnings": ["A syndic is silent."]}), 3),
        ("not_targeted", json!({}), 5),
        ("succeeded", part("refused"), 1),
        ("succeeded", part("not_reached"), 3),
        ("succeeded", part("unknown"), 3),
    ] {
        let mock = Mock::playing([ok(&with(job_of(outcomes), changes.clone()))]);
        for flags in ["", " --json"] {
            let ran = mock.run(&format!("job show {JID}{flags}"));
            assert_eq!(ran.status, status, "{outcomes} {changes}: {}", ran.stderr);
        }
    }
}

#[test]
fn a_rollout_exits_by_its_failures_and_its_state() {
    let failing = |kind: &str| json!({"failures": 1, "failure_counts": {kind: 1}});
    for (state, changes, status) in [
        ("done", json!({"ok": true}), 0),
        ("done", with(failing("failed"), json!({"max_failures": 5})), 1),
        ("halted", failing("check_failed"), 1),
        ("halted", failing("lost"), 1),
        ("halted", json!({}), 1),
        ("cancelled", json!({}), 1),
        ("running", failing("failed"), 1),
        ("done", json!({"masters": [{"master": "b", "state": "refused"}]}), 1),
        ("done", json!({"masters": [{"master": "b", "state": "not_reached"}]}), 3),
        ("halted", failing("silent"), 3),
        ("halted", failing("unconfirmed"), 3),
        ("halted", with(failing("silent"), json!({"reason": "… and `max_failures` is 0."})), 3),
        ("halted", json!({"reason": "That is 1 failure, and max_failures is 0."}), 3),
        (
            "halted",
            with(
                failing("unchecked"),
                json!({"reason": "That is 1 failure, and max_failures is 0."}),
            ),
            3,
        ),
        ("done", with(failing("unchecked"), json!({"max_failures": 1})), 3),
        ("halted", with(failing("unchecked"), json!({"reason": "The check was refused."})), 1),
        ("cancelled", failing("unchecked"), 1),
        ("paused", json!({"held": true}), 3),
        ("running", json!({}), 3),
    ] {
        let row = json!({"minion": "web1", "outcome": "succeeded", "batch": 1, "stage": 1});
        let mock = Mock::playing([ok(&with(rollout(state, &[row]), changes.clone()))]);
        let ran = mock.run("rollout show r1");
        assert_eq!(ran.status, status, "{state} {changes}: {}", ran.stderr);
    }
}

#[test]
fn an_error_says_whether_anything_may_have_been_sent() {
    for (answer, status) in [
        (problem(401, "unauthenticated"), 4),
        (problem(403, "forbidden"), 4),
        (problem(422, "invalid_target"), 2),
        (problem(422, "no_minions"), 5),
        (problem(429, "too_many_requests"), 5),
        (problem(503, "master_unavailable"), 5),
        (problem(502, "master_rejected"), 5),
        (problem(409, "conflict"), 5),
        (key_held(), 3),
        (problem(504, "timeout"), 3),
        (reply(503, "", "<html>A proxy's page</html>"), 3),
        (reply(200, "", "<html>A portal</html>"), 3),
        (String::new(), 3),
    ] {
        let ran = Mock::playing([answer.clone()]).run("run * f.g --retry-for 0");
        assert_eq!((ran.status, ran.stdout.as_str()), (status, ""), "{answer}: {}", ran.stderr);
        assert_eq!(ran.stderr.contains("--idempotency-key"), status == 3, "{}", ran.stderr);
    }
}

#[test]
fn bad_usage_sends_nothing() {
    let mock = Mock::playing([String::new()]);
    for line in [
        "run *",
        "run -G -L * f.g",
        "run * f.g,h.i",
        "run * f.g --timeout soon",
        "rollout start * f.g",
        "rollout start * f.g -b 1 --stages 1,2",
        "rollout start * f.g -b 1 --expect 0",
        "minions --presence up",
        "minions --ca-file /nonexistent",
    ] {
        assert_eq!(mock.run(line).status, 2, "{line}");
    }
    assert_eq!(mock.requests().len(), 0);
}

#[test]
fn a_job_that_is_left_running_says_how_to_go_on() {
    let mock = Mock::playing([ok(&job_of("succeeded running"))]);
    let detached = mock.run("run * f.g --async");
    assert_eq!((detached.status, detached.stdout), (0, format!("{JID}\n")));
    let timed_out = mock.run("run * f.g --timeout 0.5 --json");
    assert_eq!(timed_out.status, 3);
    assert!(timed_out.stderr.contains(&format!("saltctl job follow {JID}")));
    let printed: Value = serde_json::from_str(&timed_out.stdout).unwrap();
    assert_eq!(
        (&printed["ok"], &printed["results"][1]["outcome"]),
        (&Value::Null, &json!("running"))
    );
    // A token that expires during the job is no reason to say that the job was refused.
    let expired = Mock::playing([ok(&job_of("running")), problem(401, "unauthenticated")]);
    assert_eq!(expired.run("run * f.g").status, 3);
}

#[test]
fn a_rollout_that_is_left_running_has_started_only_if_every_master_has() {
    for (state, status) in [("planned", 0), ("not_reached", 3), ("refused", 1)] {
        let masters = json!({"masters": [{"master": "b", "state": state}]});
        let mock = Mock::playing([ok(&with(rollout("running", &[]), masters))]);
        let ran = mock.run("rollout start * f.g -b 1 --async --masters all");
        assert_eq!((ran.status, ran.stdout.as_str()), (status, "r1\n"), "{}", ran.stderr);
    }
}
