//! Output that must not pass for a success, or for a fresh run.

use serde_json::{Value, json};

use crate::mock::{JID, Mock, job, ok, reply, result, rollout, with};

fn good_job() -> Value {
    job(&[result("a", "succeeded", true.into())])
}

fn good_rollout() -> Value {
    let row = json!({"minion": "a", "outcome": "succeeded", "batch": 1, "stage": 1});
    with(rollout("done", &[row]), json!({"ok": true}))
}

fn task() -> Value {
    json!({"name": "t", "kind": "minion", "function": "f.g", "inputs": [], "digest": "d",
        "supports_dry_run": false, "narrow_target": false, "rollout": true, "warnings": [],
        "masters": ["east", "west"]})
}

#[test]
fn the_last_lines_say_what_is_missing() {
    let west = |state: &str| json!({"ok": false, "masters": [{"master": "west", "state": state}]});
    for (changes, ending) in [
        (west("not_reached"), "; the master west was not reached\n"),
        (west("refused"), "; the master west refused\n"),
        (json!({"ok": false, "warnings": ["One is left out."]}), "\n  One is left out.\n"),
    ] {
        for (kind, id, run) in [("job", JID, good_job()), ("rollout", "r1", good_rollout())] {
            let run = with(run, changes.clone());
            let shown = Mock::playing([ok(&run)]).run(&format!("{kind} show {id}")).stdout;
            assert!(shown.ends_with(&format!(" incomplete: 1 succeeded{ending}")), "{shown}");
            let listed = Mock::playing([ok(&json!({"items": [run]}))]).run(&format!("{kind} list"));
            assert!(listed.stdout.contains("incomplete"), "{}", listed.stdout);
        }
    }
}

#[test]
fn a_retry_warns_of_a_later_run_and_does_not_ask_a_script() {
    let of = |v: &str| with(good_rollout(), json!({"task": "t", "task_inputs": {"v": v}}));
    let old = with(of("1.13"), json!({"retryable": {"minions": 1, "may_still_run": 0}}));
    let new = with(of("1.14"), json!({"id": "r2", "started_at": "2026-12-25T00:00:00Z"}));
    for (runs, warns) in [(json!([new, old]), true), (json!([old]), false)] {
        let runs = json!({"items": runs});
        let mock = Mock::playing([ok(&old), ok(&task()), ok(&runs), ok(&of("1.13"))]);
        let ran = mock.run("rollout retry r1");
        assert_eq!((ran.status, ran.stderr.contains("(t v=1.14)")), (0, warns), "{}", ran.stderr);
        assert!(ran.stderr.contains("f.g on * (task t v=1.13)"), "{}", ran.stderr);
        assert!(Mock::playing([ok(&runs)]).run("rollout list").stdout.contains("t v=1.13"));
    }
}

#[test]
fn a_replay_is_marked() {
    const MARK: &str = "Already started at 2026-12-24 21:02:43; nothing was sent again.";
    let replayed = |run: &Value| reply(201, "idempotent-replayed: true\r\n", &run.to_string());
    assert!(!Mock::playing([ok(&good_job())]).run("run a f.g").stderr.contains(MARK));
    assert!(Mock::playing([replayed(&good_job())]).run("run a f.g").stderr.contains(MARK));
    let first = with(good_rollout(), json!({"retried_by": ["r2"]}));
    let said = Mock::playing([ok(&task()), replayed(&first)]).run("task run t").stderr;
    assert!(said.contains(MARK) && said.contains("Retried as r2"), "{said}");
    let retry = with(good_rollout(), json!({"id": "r2"}));
    assert!(Mock::playing([ok(&first), ok(&retry)]).run("rollout retry r1").stderr.contains(MARK));
}

#[test]
fn masters_and_an_empty_list_are_explained() {
    let warned = with(good_job(), json!({"warnings": ["Set `masters` to send it."]}));
    assert!(Mock::playing([ok(&warned)]).run("run a f.g").stderr.contains("--masters"));
    assert!(Mock::playing([ok(&task())]).run("task show t").stdout.contains("east, west"));
    let empty = Mock::playing([ok(&json!({"items": []}))]).run("minions");
    assert!(empty.stderr.contains("your rules cover"), "{}", empty.stderr);
}
