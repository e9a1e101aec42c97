//! Dropped connections, and following without fetching anything twice.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::mock::{Mock, job, key_held, ok, problem, reply, result, with};

#[test]
fn every_try_has_one_idempotency_key_and_following_outlasts_a_restart() {
    let [running, done] =
        ["running", "succeeded"].map(|it| ok(&job(&[result("a", it, true.into())])));
    let cut_short = done[..done.len() - 9].to_owned();
    let held = key_held();
    let mock = Mock::playing([String::new(), reply(502, "", ""), held, running, cut_short, done]);
    let ran = mock.run("run a f.g");
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "a: succeeded\n  true\n\n1 succeeded\n"));
    let posts = Vec::from_iter(mock.requests().into_iter().filter(|it| it.line == "POST /jobs"));
    let tries = posts.iter().map(|it| (it.header("idempotency-key").unwrap(), it.body.to_string()));
    assert_eq!((posts.len(), HashSet::<_>::from_iter(tries).len()), (4, 1));

    mock.run("run a f.g");
    let again = mock.requests().pop().unwrap();
    assert_ne!(
        again.header("idempotency-key").unwrap(),
        posts[0].header("idempotency-key").unwrap()
    );
}

#[test]
fn a_refusal_after_a_lost_answer_does_not_promise_that_nothing_ran() {
    for last in [problem(401, "unauthenticated"), problem(503, "busy")] {
        assert_eq!(Mock::playing([String::new(), last]).run("run a f.g --retry-for 0.5").status, 3);
    }
}

#[test]
fn a_resume_that_may_have_arrived_is_not_repeated() {
    let mock = Mock::playing([problem(503, "busy"), String::new()]);
    assert_eq!(mock.run("rollout resume r1 --after-batch 1").status, 3);
    assert_eq!(mock.requests().len(), 2);
    assert_eq!(mock.requests()[1].body["expected_batch"], 1);
}

#[test]
fn each_return_of_a_large_job_is_fetched_and_printed_once() {
    const MINIONS: usize = 2500;
    let fetched = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let (counter, mut returned) = (fetched.clone(), 0);
    let mock = Mock::new(move |request, _| {
        returned += 800 * request.query("wait_seconds").len();
        let outcome = |at| if at < returned { "succeeded" } else { "pending" };
        let all = Vec::from_iter(
            (0..MINIONS).map(|at| result(&format!("m{at:04}"), outcome(at), true.into())),
        );
        let fits = |name: &str| {
            let wanted = HashSet::<_>::from_iter(request.query(name));
            let name = name.to_owned();
            move |it: &&Value| wanted.is_empty() || wanted.contains(it[&name].as_str().unwrap())
        };
        let after = request.query("cursor").pop().unwrap_or_default();
        let page = all.iter().filter(fits("minion")).filter(fits("outcome"));
        let page = Vec::from_iter(page.filter(|it| it["minion"].as_str() > Some(after)).take(1000));
        let returns = page.iter().filter(|it| it["outcome"] == "succeeded").count();
        counter.fetch_add(returns, std::sync::atomic::Ordering::Relaxed);
        assert!(request.line.len() < 8000);
        ok(&with(
            job(&all),
            json!({"results": page, "next_cursor": page.get(999).map(|it| &it["minion"])}),
        ))
    });
    let ran = mock.run("run * f.g --verbose");
    assert_eq!((ran.status, ran.stdout.matches('m').count()), (0, MINIONS), "{}", ran.stderr);
    assert_eq!(fetched.load(std::sync::atomic::Ordering::Relaxed), MINIONS);
}

#[test]
fn a_late_return_replaces_a_silence() {
    let first =
        job(&[result("a", "unresponsive", Value::Null), result("b", "running", Value::Null)]);
    let last = job(&[result("a", "failed", 1.into()), result("b", "succeeded", 2.into())]);
    let only_b = with(last.clone(), json!({"results": [last["results"][1]]}));
    let ran = Mock::playing([ok(&first), ok(&only_b), ok(&last)]).run("run * f.g");
    let expected = "a: unresponsive\na: failed\n  1\nb: succeeded\n  2\n\n1 succeeded, 1 failed\n  failed: a\n";
    assert_eq!((ran.status, ran.stdout.as_str()), (1, expected));
}

#[test]
fn events_resume_after_the_last_whole_one() {
    let frame = |id| format!("id: {id}\ndata: {}\n\n", json!({"id": id, "tag": id, "data": {}}));
    let stream = |body: String| reply(200, "content-type: text/event-stream\r\n", &body);
    let mock = Mock::playing([stream(frame("a") + "id: b\ndata: {"), stream(frame("b"))]);
    assert_eq!(mock.run("events --limit 2").stdout, "a  {}\nb  {}\n");
    assert_eq!(mock.requests()[1].line, "GET /events?after=a");
}
