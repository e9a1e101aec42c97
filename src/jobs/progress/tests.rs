//! A state run's progress on the fake master: the counts, who gets them, and what they cost.

use serde_json::{Value, json};

use super::tally::LONGEST_STATE_ID;
use crate::auth::Principal;
use crate::dispatch::{Submission, ask_for_progress, exact_work};
use crate::model::{Jid, JobKind, MinionCall, Outcome, Target};
use crate::salt::fake::Script;
use crate::testing::fleet::user_with;
use crate::testing::highstates::highstate;
use crate::testing::streams::Received;
use crate::testing::{Site, pass, user};

fn call(kwargs: Value) -> MinionCall {
    let (args, mut kwargs) = (vec!["app".into()], kwargs.as_object().unwrap().clone());
    ask_for_progress(JobKind::Minion, "state.apply", &args, &mut kwargs).unwrap();
    MinionCall::new(Target::glob("web*"), exact_work("state.apply", args, kwargs).unwrap())
}

/// A run with progress on `web1` and `web2`, which goes on until it is let go.
async fn held_run(site: &Site, kwargs: Value) -> Jid {
    for minion in ["web1", "web2"] {
        site.minion(minion).script("app", Script::held());
    }
    site.run(call(kwargs)).await
}

fn state_event(jid: &Jid, sender: &str, number: u32, result: Value) -> Value {
    let state = json!({
        "__id__": format!("s{number}"), "__run_num__": number, "result": result, "comment": "ok",
        "name": "SECRET", "changes": {"diff": "SECRET"},
    });
    json!({"id": sender, "jid": jid.as_str(), "data": {"ret": state, "len": 10_000}})
}

fn fire(site: &Site, jid: &Jid, minion: &str, event: Value) {
    let number = &event["data"]["ret"]["__run_num__"];
    site.master.fire(format!("salt/job/{jid}/prog/{minion}/{number}"), event);
}

fn end_states(site: &Site, jid: &Jid, minion: &str, numbers: impl IntoIterator<Item = u32>) {
    for number in numbers {
        fire(site, jid, minion, state_event(jid, minion, number, (number != 1).into()));
    }
}

/// Each result's `[done, total, failed, last]`, or null.
async fn shown_to(site: &Site, who: &Principal, jid: &Jid) -> Value {
    pass(1).await;
    let history = &site.gateway.history;
    let mut job = history.summary(&site.gateway.policy.viewer(who), jid).await.unwrap().unwrap();
    let all = crate::jobs::ResultFilter::default();
    let results = history.results(&mut job, None, &all, 10).await.unwrap().items;
    let each = history.progress(&job, &results).await.unwrap().into_iter();
    each.map(|it| json!(it.map(|it| json!([it.done, it.total, it.failed, it.last])))).collect()
}

async fn shown(site: &Site, jid: &Jid) -> Value {
    shown_to(site, &user("ann"), jid).await
}

fn counts(received: &[Received]) -> Vec<(&str, u64)> {
    let counts = received.iter().filter(|event| event.tag.contains("/progress/"));
    counts
        .map(|it| (it.data["minion"].as_str().unwrap(), it.data["done"].as_u64().unwrap()))
        .collect()
}

#[test]
fn progress_is_refused_where_salt_would_not_report_it() {
    let cases = json!([
        ["minion", "state.apply", ["a"], {"state_events": true}, null],
        ["minion", "state.highstate", [true], {}, null],
        ["minion", "state.test", [], {}, null],
        ["minion", "state.sls", ["a", true], {"queue": true}, null],
        ["minion", "state.sls_id", ["a", "b"], {}, "only for these functions"],
        ["minion", "state.single", [], {}, "only for these functions"],
        ["minion", "test.ping", [], {}, "only for these functions"],
        ["minion", "state.highstate", [null, null, false], {}, "at most 2"],
        ["minion", "state.apply", [], {"state_events": false}, "to be true"],
        ["runner", "state.sls", ["a"], {}, "only for minion jobs"],
    ]);
    for case in cases.as_array().unwrap() {
        let kind = case[0].as_str().unwrap().parse().unwrap();
        let mut kwargs = case[3].as_object().unwrap().clone();
        let (function, args) = (case[1].as_str().unwrap(), case[2].as_array().unwrap());
        match (ask_for_progress(kind, function, args, &mut kwargs), case[4].as_str()) {
            (Ok(()), None) => assert_eq!(kwargs["state_events"], true),
            (Err(error), Some(words)) => assert!(error.to_string().contains(words), "{error}"),
            (other, _) => panic!("{case}: {other:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn argument_rules_judge_the_call_with_its_added_keyword() {
    let site = Site::start().await;
    for (condition, kwargs, is_allowed) in [
        (json!({"args": ["app$"]}), json!({}), true),
        (json!({"kwargs": {"test": "True$"}}), json!({"test": true}), true),
        (json!({"kwargs": {"test": "True$"}}), json!({}), false),
        (json!({"args": ["app$", null]}), json!({}), false),
        (json!({"kwargs": {"state_events": "False$"}}), json!({}), false),
    ] {
        let who = user_with(json!([{"web*": [{"state.apply": condition}]}]));
        let submission = Submission::Minions(call(kwargs).into());
        let submitted = site.gateway.dispatch.submit(&who, submission, None).await;
        assert_eq!(submitted.is_ok(), is_allowed, "{condition}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_state_that_ends_counts_once_and_the_return_has_the_last_word() {
    let site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    assert_eq!(shown(&site, &jid).await, json!([[0, null, 0, null], [0, null, 0, null]]));
    // One event comes twice, and a `watch` takes the number 2.
    end_states(&site, &jid, "web1", [0, 1, 1, 3]);
    let mut parallel = state_event(&jid, "web1", 4, Value::Null);
    parallel["data"]["ret"]["comment"] = "Started in a separate process".into();
    fire(&site, &jid, "web1", parallel);
    let mut long = state_event(&jid, "web2", 0, Value::Null);
    long["data"]["ret"]["__id__"] = "é".repeat(5000).into();
    fire(&site, &jid, "web2", long);
    let of_web2 = json!([1, 10_000, 0, "é".repeat(LONGEST_STATE_ID)]);
    assert_eq!(shown(&site, &jid).await, json!([[3, 10_000, 1, "s3"], of_web2]));

    let load = json!({"jid": jid.as_str(), "fun": "state.apply", "arg": ["app"], "user": "ann"});
    site.master.take_return("web1", &load, highstate("web1", 2, 0), 2, true);
    end_states(&site, &jid, "web1", [5]);
    assert_eq!(shown(&site, &jid).await, json!([[300, 10_000, 2, "s3"], of_web2]));
}

#[tokio::test(start_paused = true)]
async fn an_event_counts_only_for_its_sender_and_a_minion_of_the_job() {
    let site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    let mut stream = site.listen(&["saltgate/*/progress/*"]);
    fire(&site, &jid, "web1", state_event(&jid, "web2", 0, true.into()));
    fire(&site, &jid, "web1", state_event(&Jid::generate(), "web1", 0, true.into()));
    end_states(&site, &jid, "db1", [0]);
    for junk in [json!(null), json!("a"), json!({"ret": [], "len": 1}), json!({"len": -1})] {
        fire(&site, &jid, "web1", json!({"id": "web1", "jid": jid.as_str(), "data": junk}));
    }
    assert_eq!(shown(&site, &jid).await, json!([[0, null, 0, null], [0, null, 0, null]]));
    assert!(site.receive(&user("ann"), &mut stream).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_silent_minion_keeps_its_progress_after_the_job_and_a_restart() {
    let mut site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    end_states(&site, &jid, "web1", 0..2);
    site.minion("web1").freeze();
    site.minion("web2").let_go("app");
    assert_eq!(site.finished(&jid).await, "web1:unresponsive web2:succeeded");
    pass(600).await;
    end_states(&site, &jid, "web1", [2]);
    pass(10).await;
    site.restart_after(5).await;
    assert_eq!(shown(&site, &jid).await, json!([[3, 10_000, 1, "s2"], [1, 1, 0, null]]));
}

#[tokio::test(start_paused = true)]
async fn a_restarted_gateway_goes_on_counting_and_makes_up_for_what_it_missed() {
    let mut site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    end_states(&site, &jid, "web1", 0..3);
    pass(10).await;
    site.restart_after(5).await;
    site.until(&jid, "web1", Outcome::Running, "").await;
    pass(2).await;
    end_states(&site, &jid, "web1", [7, 9]);
    assert_eq!(shown(&site, &jid).await[0], json!([9, 10_000, 1, "s9"]));
}

#[tokio::test(start_paused = true)]
async fn progress_goes_only_to_those_who_may_see_the_states() {
    let site = Site::start().await;
    pass(1).await;
    let could_run = user_with(json!([{"web1": ["state.apply"]}]));
    for (kwargs, is_shown) in [(json!({}), true), (json!({"pillar": {"a": 1}}), false)] {
        let [mut limited, mut stranger] = [(); 2].map(|()| site.listen(&["*/prog*"]));
        let jid = held_run(&site, kwargs).await;
        end_states(&site, &jid, "web1", [0]);
        end_states(&site, &jid, "web2", [0]);
        let expected = json!([is_shown.then(|| json!([1, 10_000, 0, "s0"]))]);
        assert_eq!(shown_to(&site, &could_run, &jid).await, expected);
        let received = site.receive(&could_run, &mut limited).await;
        assert_eq!(received.len(), if is_shown { 2 } else { 0 }, "{received:?}");
        assert_eq!(counts(&received), Vec::from_iter(is_shown.then_some(("web1", 1))));
        let text = format!("{received:?}");
        assert!(!text.contains("SECRET") && !text.contains("web2"), "{text}");
        assert!(site.receive(&user("bob"), &mut stranger).await.is_empty());
        site.cancel("ann", &jid).await.unwrap();
        site.finished(&jid).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_who_keeps_up_gets_every_event_in_order_and_can_resume_by_any() {
    let site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    let tags = ["*/prog*", "own/*"];
    let mut stream = site.listen(&tags);
    for number in 0..2 {
        end_states(&site, &jid, "web1", [number]);
        site.master.fire(format!("own/{number}"), json!({}));
    }
    let received = site.receive(&user("ann"), &mut stream).await;
    let tag_of = |event: &Received| event.tag.replace(jid.as_str(), "J");
    let salts = received.iter().map(tag_of).filter(|tag| !tag.starts_with("saltgate/"));
    let expected = ["salt/job/J/prog/web1/0", "own/0", "salt/job/J/prog/web1/1", "own/1"];
    assert_eq!(salts.collect::<Vec<_>>(), expected);
    assert_eq!(counts(&received).last(), Some(&("web1", 2)));
    let ids: std::collections::HashSet<_> = received.iter().map(|event| &event.id).collect();
    assert_eq!(ids.len(), received.len());

    let second = received.iter().find(|event| tag_of(event) == expected[2]).unwrap();
    let globs = tags.map(crate::python::Glob::new).into();
    let mut resumed = site.gateway.events.resume(Some(&second.id), globs);
    let mut rest: Vec<_> =
        site.receive(&user("ann"), &mut resumed).await.iter().map(tag_of).collect();
    rest.sort();
    assert_eq!(rest, ["own/1", "saltgate/job/J/progress/web1"]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_displaces_no_event_and_leaves_a_slow_subscriber_the_present_count() {
    let site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    let of_salt_api = site.gateway.events.subscribe();
    let mut streams = [site.listen(&[]), site.listen(&["salt/job/*/prog/*", "own"]), of_salt_api];
    site.master.fire("own".into(), json!({}));
    pass(1).await;
    let position = site.listen(&[]).position();
    end_states(&site, &jid, "web1", 0..4200);
    end_states(&site, &jid, "web2", 0..7);
    site.master.fire(format!("syndic/s/salt/job/{jid}/prog/web2/6"), json!({}));
    pass(1).await;
    assert_eq!(site.listen(&[]).position(), position, "the ring and the journal got nothing");
    let mut replay = site.replay(&jid).await;
    for stream in streams.iter_mut().chain([&mut replay]) {
        let received = site.receive(&user("ann"), stream).await;
        let mut present = counts(&received);
        present.sort_unstable();
        assert_eq!(present, [("web1", 4200), ("web2", 7)]);
        assert!(received[0].tag == "own" || received[0].tag.ends_with("/new"), "{received:?}");
        assert!(received.iter().all(|it| !it.tag.contains("/prog/") && !it.tag.ends_with("gap")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_state_is_kept_only_as_long_as_the_return() {
    let mut site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    let mut stream = site.listen(&["*/prog*"]);
    end_states(&site, &jid, "web1", [0]);
    pass(10).await;
    {
        let _clock = crate::testing::hold_clock();
        site.store().delete_job_data(jid.as_str()).await.unwrap();
    }
    assert_eq!(site.store().progress(jid.as_str(), None).await.unwrap()[0].1.last, None);
    pass(40).await;
    end_states(&site, &jid, "web1", [2]);
    let received = format!("{:?}", site.receive(&user("ann"), &mut stream).await);
    assert!(received.contains("done"), "{received}");
    assert!(["SECRET", "s0", "s2"].iter().all(|it| !received.contains(it)), "{received}");

    site = Site::with(json!({"job_cache": false})).await;
    let jid = held_run(&site, json!({})).await;
    end_states(&site, &jid, "web1", [0]);
    pass(10).await;
    assert_eq!(shown(&site, &jid).await[0], json!([1, 10_000, 0, "s0"]));
    let stored = site.store().progress(jid.as_str(), None).await.unwrap();
    assert_eq!((stored[0].1.done, &stored[0].1.last), (1, &None));
}

#[tokio::test(start_paused = true)]
async fn the_counts_of_a_finished_job_leave_memory() {
    let site = Site::start().await;
    let jid = held_run(&site, json!({})).await;
    for minion in ["web1", "web2"] {
        end_states(&site, &jid, minion, 0..3);
        site.minion(minion).let_go("app");
    }
    site.finished(&jid).await;
    let tallies = || site.gateway.fleet.jobs.tallies.runs.lock().tally_count;
    assert_eq!(tallies(), 2);
    pass(120).await;
    assert_eq!(tallies(), 0);
    assert_eq!(counts(&site.receive(&user("ann"), &mut site.replay(&jid).await).await), []);
    assert_eq!(shown(&site, &jid).await[0][3], "s2");
}

#[tokio::test(start_paused = true)]
async fn a_grant_of_salts_tag_brings_the_count_and_a_gap_for_what_has_none() {
    let site = Site::with(json!({
        "saltgate": {"python": "/nonexistent", "event_tags": {"auto": {"bob": ["salt/job/*"]}}},
    }))
    .await;
    let jid = held_run(&site, json!({})).await;
    pass(1).await;
    let start = site.listen(&[]).position();
    let resume = || {
        let tags = vec![crate::python::Glob::new("salt/job/*/prog/*")];
        site.gateway.events.resume(start.as_deref(), tags)
    };
    let tags = async |who: Principal| {
        pass(1).await;
        let received = site.receive(&who, &mut resume()).await;
        Vec::from_iter(received.iter().map(|event| event.tag.replace(jid.as_str(), "J")))
    };
    end_states(&site, &jid, "web1", [0]);
    assert_eq!(tags(user("bob")).await, ["saltgate/job/J/progress/web1"]);
    // As a scheduled run fires it, under a jid that the master does not know.
    end_states(&site, &Jid::generate(), "web1", [0]);
    assert_eq!(tags(user("bob")).await, ["saltgate/gap", "saltgate/job/J/progress/web1"]);
    let mut stranger = user("bob");
    stranger.identity.name = "cy".into();
    assert_eq!(tags(stranger).await, [""; 0]);
}
