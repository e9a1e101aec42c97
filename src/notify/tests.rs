//! Notifications, on the fake master and a paused clock. `tests/test_notifications.py` has what
//! needs a real connection.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::pending_keys::MOST_KEYS;
use crate::model::NoticeKind::{self, KeyPending, MinionFailed, MinionRecovered, MinionStale};
use crate::model::{Jid, Notice, RolloutPlan, RolloutState, Source};
use crate::salt::fake::Script;
use crate::testing::{Site, batches_of, command, eventually, pass, user};

#[derive(Clone)]
struct Request {
    id: String,
    body: Value,
    at: Instant,
    is_taken: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Behaviour {
    #[default]
    Takes,
    Refuses,
    Hangs,
}

#[derive(Default)]
struct Receiver {
    behaviour: Behaviour,
    requests: Vec<Request>,
}

thread_local! {
    /// By their URL's path.
    static RECEIVERS: RefCell<HashMap<String, Receiver>> = RefCell::default();
}

fn with_receiver<T>(name: &str, work: impl FnOnce(&mut Receiver) -> T) -> T {
    RECEIVERS.with_borrow_mut(|all| work(all.entry(name.into()).or_default()))
}

/// Stands in for the network, which a paused clock does not wait for.
pub(super) async fn fake_answer(url: &Url, id: &str, body: &str) -> Option<StatusCode> {
    url.host_str().filter(|host| *host == "fake.invalid")?;
    let behaviour = with_receiver(&url.path()[1..], |Receiver { behaviour, requests }| {
        let (body, is_taken) = (body.parse().unwrap(), *behaviour == Behaviour::Takes);
        requests.push(Request { id: id.into(), body, at: Instant::now(), is_taken });
        *behaviour
    });
    match behaviour {
        Behaviour::Takes => Some(StatusCode::NO_CONTENT),
        Behaviour::Refuses => Some(StatusCode::BAD_GATEWAY),
        Behaviour::Hangs => std::future::pending().await,
    }
}

fn behave(name: &str, behaviour: Behaviour) {
    with_receiver(name, |receiver| receiver.behaviour = behaviour);
}

fn requests(name: &str) -> Vec<Request> {
    with_receiver(name, |receiver| receiver.requests.clone())
}

fn messages(name: &str) -> Vec<Value> {
    requests(name).into_iter().filter(|one| one.is_taken).map(|one| one.body).collect()
}

/// Each message that was taken, as in `minion.failed db1 web1`.
fn told(name: &str) -> Vec<String> {
    let line = |message: &Value| {
        let ids = message["data"]["items"].as_array().unwrap().iter().map(|item| &item["id"]);
        let words = [&message["type"]].into_iter().chain(ids).map(|word| word.as_str().unwrap());
        words.collect::<Vec<_>>().join(" ")
    };
    messages(name).iter().map(line).collect()
}

fn total(name: &str, field: &str) -> u64 {
    messages(name).iter().map(|message| message["data"][field].as_u64().unwrap()).sum()
}

/// Gives each destination the receiver of its name, unless it has a `url`.
fn settings(mut destinations: Value) -> Value {
    for (name, destination) in destinations.as_object_mut().unwrap() {
        let url = destination.as_object_mut().unwrap().entry("url");
        url.or_insert(format!("https://fake.invalid/{name}").into());
    }
    let public_url = "https://salt.invalid";
    json!({"saltgate": {"python": "/nonexistent", "public_url": public_url, "notify": destinations}})
}

async fn site_with_ops() -> Site {
    Site::with(settings(json!({"ops": {}}))).await
}

async fn add(site: &Site, notices: &[(NoticeKind, &str)]) {
    let notices: Vec<_> = notices.iter().map(|(kind, id)| Notice::new(*kind, id)).collect();
    site.store().add_test_notices(&notices).await;
}

async fn first_request(name: &str) -> Request {
    eventually("a request", async || requests(name).into_iter().next()).await
}

#[tokio::test(start_paused = true)]
async fn a_failed_job_is_told_within_seconds_without_its_arguments() {
    let site = site_with_ops().await;
    site.minion("web1").script("ARGUMENT", Script::failing());
    site.finished(&site.run(command("*", "fine")).await).await;
    let jid = site.run(command("*", "ARGUMENT")).await;
    site.finished(&jid).await;
    pass(4).await;
    let jid = jid.as_str();
    let failed = json!({"count": 1, "minions": ["web1"]});
    let item = json!({"id": jid, "jid": jid, "function": "cmd.run", "source": "api", "master": "master", "failed": failed});
    let url = format!("https://salt.invalid/ui/jobs/{jid}");
    let [message] = &messages("ops")[..] else { panic!("{:?}", told("ops")) };
    let data = json!({"count": 1, "items": [item], "dropped": 0, "url": url});
    let timestamp = message["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(*message, json!({"type": "job.failed", "timestamp": timestamp, "data": data}));

    site.finished(&site.run(command("*", "ARGUMENT")).await).await;
    pass(30).await;
    assert_eq!(messages("ops").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_old_job_cache_notifies_nobody_but_a_job_that_was_missed_does() {
    let mut site = site_with_ops().await;
    site.kill().await;
    let old = Jid::at(jiff::Timestamp::now() - Duration::from_secs(600));
    let (old_and_unanswered, missed) =
        (Jid::at(old.time() + Duration::from_secs(1)), Jid::generate());
    for (jid, function) in [(&old, "a.old"), (&missed, "a.missed")] {
        let load = site.master.store_job(jid.as_str(), function, &["web1".into()]);
        site.master.take_return("web1", &load, "no".into(), 1, false);
    }
    site.master.store_job(old_and_unanswered.as_str(), "a.lost", &["web1".into()]);
    site.restart_after(1).await;
    pass(10).await;
    assert_eq!(site.finished(&old).await, "web1:failed");
    assert_eq!(site.finished(&old_and_unanswered).await, "web1:lost");
    pass(30).await;
    assert_eq!(told("ops"), [format!("job.failed {missed}")]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_told_and_the_failed_tries_of_a_check_are_not() {
    use crate::testing::{checked, plan, rollout_of};

    let events = ["rollout.waiting", "job.failed"];
    let site = Site::with(settings(json!({"ops": {"events": events}}))).await;
    site.minion("db1").script("ok", Script::failing());
    let canary = plan(json!({"stages": [1, 2], "hold_after": 1}));
    let id = site.start_rollout(checked(rollout_of(command("*", "a"), canary), "ok", 60)).await;
    pass(10).await;
    site.minion("db1").script("ok", Script::default());
    pass(30).await;
    assert_eq!(told("ops"), [format!("rollout.waiting {id}")]);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_is_told_when_it_halts_or_is_paused() {
    let events = ["rollout.halted", "rollout.waiting"];
    let destinations =
        json!({"ops": {"events": events}, "db": {"events": events, "target": "db*"}});
    let site = Site::with(settings(destinations)).await;
    site.minion("web1").script("a", Script::failing());
    let halted = site.roll_out(command("*", "a"), batches_of(1)).await.unwrap();
    site.roll_out(command("*", "fine"), batches_of(3)).await.unwrap();
    let slow = RolloutPlan { wait: Duration::from_secs(600), ..batches_of(1) };
    let paused = site.roll_out(command("web*", "b"), slow).await.unwrap();
    pass(20).await;
    for state in [RolloutState::Paused, RolloutState::Paused, RolloutState::Cancelled] {
        site.gateway.rollouts.steer(&user("ann"), &paused, state).await.unwrap();
        pass(10).await;
    }
    let expected = [format!("rollout.halted {halted}"), format!("rollout.waiting {paused}")];
    assert_eq!(told("ops"), expected);
    assert_eq!(told("db"), expected[..1]);
    let item = &messages("ops")[0]["data"]["items"][0];
    assert_eq!(json!([item["function"], item["failed"]["minions"]]), json!(["cmd.run", ["web1"]]));
}

#[tokio::test(start_paused = true)]
async fn a_pending_key_is_told_once_across_gateways_and_restarts() {
    let mut site = site_with_ops().await;
    let _other = site.another_node().await;
    let folder = site.gateway.config().master.pki_dir.join("minions_pre");
    fs::create_dir_all(&folder).unwrap();
    for id in ["a", "b"] {
        fs::write(folder.join(id), "").unwrap();
    }
    pass(20).await;
    site.restart_after(5).await;
    fs::remove_file(folder.join("a")).unwrap();
    pass(20).await;
    assert_eq!(told("ops"), ["key.pending a b"]);

    fs::write(folder.join("a"), "").unwrap();
    pass(20).await;
    assert_eq!(told("ops")[1..], ["key.pending a"]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_is_bounded_and_the_rest_are_told_later() {
    let site = site_with_ops().await;
    let folder = site.gateway.config().master.pki_dir.join("minions_pre");
    fs::create_dir_all(&folder).unwrap();
    for number in 0..MOST_KEYS + 3 {
        fs::write(folder.join(format!("k{number:05}")), "").unwrap();
    }
    pass(40).await;
    assert_eq!((messages("ops").len(), total("ops", "count")), (1, MOST_KEYS as u64));
    assert_eq!(site.store().pending_keys().await.unwrap().len(), MOST_KEYS);
    fs::remove_file(folder.join("k00000")).unwrap();
    pass(20).await;
    assert_eq!(told("ops")[1..], [format!("key.pending k{MOST_KEYS}")]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_failures_are_a_few_messages_and_then_a_lone_one_is_quick() {
    let site = site_with_ops().await;
    for second in 0..200 {
        let ids: Vec<_> = (0..15).map(|number| format!("m{second}-{number}")).collect();
        add(&site, &Vec::from_iter(ids.iter().map(|id| (MinionFailed, id.as_str())))).await;
        pass(1).await;
    }
    pass(10).await;
    let flood = messages("ops");
    assert!(flood.len() <= 5 && total("ops", "count") == 3000, "{}", flood.len());
    assert!(flood.iter().all(|message| message["data"]["items"].as_array().unwrap().len() <= 50));

    pass(300).await;
    add(&site, &[(MinionStale, "a")]).await;
    pass(3).await;
    assert_eq!(told("ops")[flood.len()..], ["minion.stale a"]);
}

#[tokio::test(start_paused = true)]
async fn a_steady_trickle_is_gathered_too() {
    let site = site_with_ops().await;
    for number in 0..16 {
        add(&site, &[(MinionFailed, &number.to_string())]).await;
        pass(15).await;
    }
    pass(30).await;
    assert!(messages("ops").len() <= 7 && total("ops", "count") == 16, "{:?}", told("ops"));
}

#[tokio::test(start_paused = true)]
async fn a_minions_changes_keep_their_order_through_an_outage() {
    let site = site_with_ops().await;
    behave("ops", Behaviour::Refuses);
    add(&site, &[(MinionFailed, "a")]).await;
    first_request("ops").await;
    add(&site, &[(MinionFailed, "b"), (MinionRecovered, "a"), (MinionRecovered, "b")]).await;
    add(&site, &[(MinionFailed, "a"), (MinionFailed, "c")]).await;
    pass(60).await;
    behave("ops", Behaviour::Takes);
    pass(70).await;
    let expected = ["failed a", "failed b c", "recovered a b", "failed a"];
    assert_eq!(told("ops"), expected.map(|line| format!("minion.{line}")));
}

#[tokio::test(start_paused = true)]
async fn a_flapping_minion_is_told_by_its_last_changes() {
    let site = site_with_ops().await;
    add(&site, &[(MinionFailed, "a"), (MinionRecovered, "a")].repeat(20)).await;
    pass(10).await;
    assert_eq!(told("ops"), ["minion.failed a", "minion.recovered a"].repeat(2));
    assert_eq!(total("ops", "dropped"), 36);
}

#[tokio::test(start_paused = true)]
async fn retries_keep_the_id_and_body_and_back_off() {
    let site = site_with_ops().await;
    behave("ops", Behaviour::Refuses);
    add(&site, &[(MinionFailed, "a")]).await;
    pass(70).await;
    let all = requests("ops");
    assert!(all.iter().all(|one| one.id == all[0].id && one.body == all[0].body));
    let pauses: Vec<_> = all.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert_eq!(pauses, [4, 8, 16, 32]);
}

#[tokio::test(start_paused = true)]
async fn a_message_is_given_up_after_a_day_and_the_next_says_so() {
    let site = site_with_ops().await;
    behave("ops", Behaviour::Refuses);
    add(&site, &[(MinionFailed, "a"), (MinionFailed, "b")]).await;
    first_request("ops").await;
    // Stands for the attempts of the day: 7 pauses grow to 256 s, and 287 of 300 s follow.
    let store = site.store();
    let queue = async || store.notice_queues().await.unwrap().remove(0);
    while queue().await.attempts < 293 {
        store.begin_attempt(&queue().await).await.unwrap();
    }
    pass(290).await;
    assert_eq!((queue().await.attempts, queue().await.dropped), (294, 0));
    pass(60).await;
    assert_eq!((queue().await.message_id, queue().await.dropped), (None, 2));

    behave("ops", Behaviour::Takes);
    for id in ["c", "d"] {
        add(&site, &[(MinionFailed, id)]).await;
        pass(5).await;
    }
    assert_eq!(told("ops"), ["minion.failed c", "minion.failed d"]);
    assert_eq!(total("ops", "dropped"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_hangs_delays_no_other() {
    let site = Site::with(settings(json!({"dead": {}, "ops": {}}))).await;
    behave("dead", Behaviour::Hangs);
    for (count, id) in [(1, "a"), (2, "b")] {
        add(&site, &[(MinionFailed, id)]).await;
        pass(4).await;
        assert_eq!(told("ops").len(), count);
    }
    behave("dead", Behaviour::Takes);
    pass(15).await;
    assert_eq!(told("dead"), told("ops"));
}

#[tokio::test(start_paused = true)]
async fn a_kill_loses_neither_a_notice_nor_a_message_that_is_out() {
    let mut site = site_with_ops().await;
    behave("ops", Behaviour::Hangs);
    add(&site, &[(MinionFailed, "a")]).await;
    let cut_off = first_request("ops").await;
    add(&site, &[(MinionRecovered, "a")]).await;
    behave("ops", Behaviour::Takes);
    site.restart_after(1).await;
    pass(30).await;
    assert_eq!(told("ops"), ["minion.failed a", "minion.recovered a"]);
    assert_eq!(requests("ops")[1].id, cut_off.id);
}

#[tokio::test(start_paused = true)]
async fn two_gateways_send_once_also_to_a_destination_that_only_one_has() {
    let site = Site::with(settings(json!({"both": {}, "other": {}}))).await;
    let _other = site.another_node().await;
    site.reconfigure(settings(json!({"both": {}, "first": {}}))).await;
    pass(100).await;
    site.minion("db1").script("a", Script::failing());
    let jid = site.run(command("db1", "a")).await;
    pass(10).await;
    add(&site, &[(MinionFailed, "a")]).await;
    pass(30).await;
    let mut ids = HashSet::new();
    for name in ["both", "first", "other"] {
        assert_eq!(told(name), [format!("job.failed {jid}"), "minion.failed a".into()], "{name}");
        assert!(requests(name).into_iter().all(|request| ids.insert(request.id)));
    }

    site.reconfigure(settings(json!({}))).await;
    pass(10).await;
    add(&site, &[(KeyPending, "k")]).await;
    pass(10).await;
    assert_eq!(["both", "first", "other"].map(|name| told(name).len()), [3, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_mends_a_destination_for_the_message_that_waits() {
    let site = Site::start().await;
    add(&site, &[(MinionFailed, "before")]).await;
    assert!(site.store().notice_queues().await.unwrap().is_empty());
    behave("wrong", Behaviour::Refuses);
    site.reconfigure(settings(
        json!({"ops": {"url": "https://fake.invalid/wrong", "format": "slack"}}),
    ))
    .await;
    add(&site, &[(MinionFailed, "a")]).await;
    pass(70).await;
    site.reconfigure(settings(json!({"ops": {}}))).await;
    pass(5).await;
    assert_eq!(told("ops"), ["minion.failed a"]);
    assert_eq!(requests("ops")[0].id, requests("wrong")[0].id);
}

#[tokio::test(start_paused = true)]
async fn each_filter_passes_what_matches_and_what_it_cannot_test() {
    let site = Site::with(settings(json!({
        "events": {"events": ["minion.stale"]},
        "id": {"target": "web* and not web2"},
        "grain": {"target": "G@role:db"},
        "function": {"function": ["state.*", "pkg.*"]},
        "source": {"source": "schedule"},
        "all": {"target": "web*", "function": "state.*", "source": ["api", "cli"]},
    })))
    .await;
    for (id, role) in [("db1", "db"), ("web1", "web"), ("web2", "web")] {
        site.set_grains(id, json!({"role": role}));
    }
    let run = |id, function: &str, source| Notice {
        function: Some(function.into()),
        source: Some(source),
        ..Notice::new(MinionFailed, id)
    };
    let notices = [
        run("db1", "state.apply", Source::Schedule),
        run("web1", "cmd.run", Source::Api),
        run("web2", "test.ping,state.sls", Source::Cli),
        Notice::new(MinionStale, "new"),
    ];
    site.store().add_test_notices(&notices).await;
    pass(10).await;
    for (name, expected) in [
        ("events", &["minion.stale new"][..]),
        ("id", &["minion.failed web1"]),
        ("grain", &["minion.failed db1", "minion.stale new"]),
        ("function", &["minion.failed db1 web2", "minion.stale new"]),
        ("source", &["minion.failed db1", "minion.stale new"]),
        ("all", &["minion.failed web2"]),
    ] {
        assert_eq!(told(name), expected, "{name}");
    }
    assert!(site.store().notice_queues().await.unwrap().iter().all(|queue| queue.waiting == 0));

    // A job counts for the minions on which it failed.
    site.minion("db1").script("a", Script::failing());
    let jid = site.run(command("*", "a")).await;
    pass(10).await;
    assert_eq!(told("grain")[2..], [format!("job.failed {jid}")]);
    assert_eq!(told("id").len(), 1);
    // One that has no failed minion cannot be tested.
    add(&site, &[(NoticeKind::JobFailed, "1")]).await;
    pass(5).await;
    assert_eq!(told("id")[1..], ["job.failed 1"]);
}

#[tokio::test(start_paused = true)]
async fn each_destination_hears_once_of_the_first_failure_that_it_matches_and_of_its_end() {
    use crate::testing::state_runs::save_states;

    let events = ["minion.failed", "minion.recovered"];
    let site = Site::with(settings(json!({
        "all": {"events": events},
        "schedule": {"events": events, "source": "schedule"},
        "function": {"events": events, "function": "state.highstate"},
        "mend": {"events": events, "function": "state.apply"},
    })))
    .await;
    pass(1).await;
    site.store().begin_status().await.unwrap();
    for (line, words, counts) in [
        ("state.sls app", "a! z", [1, 0, 0]),
        ("state.sls other@s", "b", [1, 0, 0]),
        ("state.highstate@s", "a! z", [1, 1, 1]),
        ("state.highstate@s", "a! z", [1, 1, 1]),
        ("state.highstate", "a! z", [1, 1, 1]),
        ("state.apply", "a z", [2, 2, 2]),
        ("state.highstate@s", "a! z", [3, 3, 3]),
    ] {
        save_states(site.store(), &Jid::generate(), line, &[("web1", words)]).await;
        pass(70).await;
        assert_eq!(["all", "schedule", "function"].map(|name| told(name).len()), counts, "{line}");
    }
    assert_eq!(told("schedule")[..2], ["minion.failed web1", "minion.recovered web1"]);
    assert!(told("mend").is_empty());
}
