use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::event::GAP_TAG;
use super::{Events, KEPT, Subscription};
use crate::audit::Audit;
use crate::auth::{Principal, Rights};
use crate::background::Supervisor;
use crate::config::Retention;
use crate::config::tests::config_with;
use crate::jobs::Owners;
use crate::model::Identity;
use crate::policy::{Policy, Viewer};
use crate::salt::{BusEvent, Master};
use crate::store::Store;

struct Run {
    events: Arc<Events>,
    viewer: Viewer,
    writer: JoinHandle<()>,
}

impl Run {
    async fn start(root: &Path) -> Self {
        Self::with(json!({"root_dir": root})).await
    }

    async fn with(settings: Value) -> Self {
        let config = config_with(&settings);
        let store = Store::open(&config.own.state_dir, None).await.unwrap();
        let master = Arc::new(Master::new(config.into()));
        let owners = Arc::new(Owners::load(store.clone()).await.unwrap());
        let events =
            Arc::new(Events::new(Arc::clone(&master), store.clone(), owners).await.unwrap());
        let rights = Rights::Rules { rules: vec!["@events".into()], kept: false };
        let who = Principal::new(
            Identity { eauth: "pam".into(), name: "ann".into() },
            Vec::new(),
            rights,
        );
        let audit = Audit::new(master.live_config(), store.clone(), &Supervisor::default()).into();
        let viewer = Policy::new(Arc::clone(&master), store, audit).viewer(&who);
        Self { writer: tokio::spawn(Arc::clone(&events).keep_journal()), events, viewer }
    }

    async fn fire(&self, numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| {
            self.events.ingest(&mut BusEvent::new(format!("n/{number}"), json!({})), false)
        });
        self.events.flushed().await;
    }

    /// The next event's tag and id.
    async fn next(&self, subscription: &mut Subscription) -> (String, String) {
        let event = subscription.next_for(&self.viewer).await.unwrap();
        (event.tag.to_string(), self.events.id_of(&event))
    }

    async fn stop(self) {
        self.writer.abort();
        self.writer.await.unwrap_err();
        self.events.journal.close().await;
    }
}

#[tokio::test]
async fn one_who_falls_behind_is_caught_up_from_the_journal() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let mut stalled = run.events.subscribe();
    run.fire(0..2 * KEPT.0).await;
    for number in 0..2 * KEPT.0 {
        assert_eq!(run.next(&mut stalled).await.0, format!("n/{number}"));
    }
}

#[tokio::test]
async fn an_id_resumes_across_a_restart_and_is_never_used_again() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let mut subscription = run.events.resume(None, Vec::new());
    run.fire(0..2).await;
    let (_, first) = run.next(&mut subscription).await;
    let (_, second) = run.next(&mut subscription).await;
    drop(subscription);
    run.stop().await;

    let run = Run::start(root.path()).await;
    run.events.note_gap();
    run.fire(2..3).await;
    let mut resumed = run.events.resume(Some(&first), Vec::new());
    assert_eq!(run.next(&mut resumed).await, ("n/1".into(), second.clone()));
    assert_eq!(run.next(&mut resumed).await.0, GAP_TAG);
    let (tag, third) = run.next(&mut resumed).await;
    assert_eq!(tag, "n/2");
    assert!(third != first && third != second);
}

#[tokio::test]
async fn an_event_keeps_its_time_in_the_journal() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let mut live = run.events.resume(None, Vec::new());
    let start = live.position().unwrap();
    run.events.announce("saltgate/job/1/done", &json!({}), None);
    let time = live.next_for(&run.viewer).await.unwrap().time().unwrap();
    run.fire(0..2 * KEPT.0).await;

    let mut late = run.events.resume(Some(&start), Vec::new());
    assert_eq!(late.next_for(&run.viewer).await.unwrap().time(), Some(time));
    let mut lost = run.events.resume(Some("of-another-journal"), Vec::new());
    assert_eq!(lost.next_for(&run.viewer).await.unwrap().time(), None);
}

#[tokio::test]
async fn events_that_are_gone_leave_a_gap() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let mut stalled = run.events.subscribe();
    run.fire(0..KEPT.0 + 10).await;
    let nothing = Retention { age: Duration::MAX, bytes: 0 };
    run.events.journal.sweep(nothing, &Default::default()).await.unwrap();
    assert_eq!(run.next(&mut stalled).await.0, GAP_TAG);
    assert_eq!(run.next(&mut stalled).await.0, "n/10");

    let mut foreign = run.events.resume(Some("another-1"), Vec::new());
    assert_eq!(run.next(&mut foreign).await.0, GAP_TAG);
}

#[tokio::test]
async fn the_bus_cannot_forge_our_own_events() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let mut subscription = run.events.resume(None, Vec::new());
    run.events.ingest(&mut BusEvent::new("saltgate/job/1/done", json!({})), false);
    run.fire(0..1).await;
    assert_eq!(run.next(&mut subscription).await.0, "n/0");
}

const JID: &str = "20260102030405060708";

/// Fires the events, and gives what a subscriber gets live and from the journal.
async fn live_and_replayed(settings: Value, events: Value) -> [Vec<String>; 2] {
    let events: Vec<(String, Value)> = serde_json::from_value(events).unwrap();
    let mut run = Run::with(settings.clone()).await;
    let start = run.events.subscribe().position();
    for (tag, data) in &events {
        run.events.ingest(&mut BusEvent::new(tag.replace("JID", JID), data.clone()), false);
    }
    run.fire(0..1).await;
    let mut seen = [Vec::new(), Vec::new()];
    for texts in &mut seen {
        let mut subscription = run.events.resume(start.as_deref(), Vec::new());
        for _ in &events {
            texts.push(subscription.next_for(&run.viewer).await.unwrap().json.clone());
        }
        drop(subscription);
        run.stop().await;
        run = Run::with(settings.clone()).await;
    }
    seen
}

fn failed_state(comment: &str) -> Value {
    json!({"result": false, "comment": comment, "__run_num__": 3, "start_time": "10:11:12.131415"})
}

#[tokio::test]
async fn a_secret_reaches_listeners_and_is_a_gap_once_no_cache_has_it() {
    let root = TempDir::new().unwrap();
    let inline = json!([{"__kwarg__": true, "pillar": {"a": "SECRET"}}]);
    let command = json!(["cmd.run", "mysql -pSECRET"]);
    let state = failed_state("mysql -pSECRET failed");
    let events = json!([
        ["salt/job/1/new", {"fun": "state.apply", "arg": inline}],
        ["salt/job/1/ret/a", {"fun": "state.apply", "fun_args": inline, "return": {}}],
        ["syndic/s/salt/job/1/new", {"fun": "state.apply", "arg": inline}],
        ["salt/job/2/ret/a", {"fun": "pillar.items", "fun_args": [], "return": "SECRET"}],
        ["salt/job/3/new", {"fun": "file.write", "arg": ["a".repeat(20_000) + " token=SECRET"]}],
        ["salt/run/4/ret", {"fun": "runner.sdb.get", "return": "SECRET"}],
        ["salt/run/4/args", {"name": "step", "args": {"kwarg": {"pillar": "SECRET"}}}],
        ["syndic/s/salt/run/4/args", {"name": "step", "args": {"kwarg": {"pillar": "SECRET"}}}],
        ["custom", {"id": "a", "data": {"__pub_fun": "event.send", "password": "SECRET"}}],
        ["custom", {"id": "a", "data": {"pillar": {"a": "SECRET"}}}],
        ["salt/job/JID/new", {"fun": "state.single", "arg": command}],
        ["salt/state_result/JID/a/name", {"data": {"ret": state}}],
        ["salt/job/JID/ret/a", {"fun": "state.single", "fun_args": command, "return": {"k": state}}],
        ["cmd.run", state],
        ["salt/job/JID/sub/a/error/state.single", state],
        ["unheard.of", {"__run_num__": 1, "comment": "SECRET"}],
    ]);
    let [live, replayed] = live_and_replayed(json!({"root_dir": root.path()}), events).await;
    for (live, replayed) in live.iter().zip(replayed) {
        assert!(live.contains("SECRET") && replayed.contains(GAP_TAG), "{live}: {replayed}");
    }
}

#[tokio::test]
async fn returns_that_the_master_does_not_store_are_not_journalled() {
    let root = TempDir::new().unwrap();
    let state = failed_state("SECRET");
    let events = json!([
        ["salt/job/nocache/ret/a", {"fun": "state.apply", "return": {"k": state}, "retcode": 2}],
        ["cmd.run", state],
        ["salt/job/nocache/ret/a", {"fun": "pillar.items", "return": "SECRET"}],
        ["__schedule_return", {"jid": "req", "fun": "a.b", "return": "SECRET"}],
        ["salt/run/JID/new", {"fun": "runner.state.orch", "fun_args": []}],
        ["salt/run/JID/progress", {"data": "SECRET"}],
        ["salt/state_result/JID/master/name", {"data": {"ret": state}}],
        ["salt/run/JID/ret", {"fun": "runner.state.orch", "return": "SECRET"}],
    ]);
    let settings = json!({"root_dir": root.path(), "runner_returns": false});
    let [live, replayed] = live_and_replayed(settings, events).await;
    assert_eq!(live.iter().filter(|it| it.contains("SECRET")).count(), 7);
    for replayed in replayed {
        assert!(!replayed.contains("SECRET") && !replayed.contains(GAP_TAG), "{replayed}");
    }
}

#[tokio::test]
async fn what_holds_no_known_secret_is_journalled_as_it_is() {
    let root = TempDir::new().unwrap();
    let state = failed_state("printed");
    let events = json!([
        ["salt/job/JID/new", {"fun": "state.apply", "arg": ["app", "test=True"]}],
        ["salt/job/JID/ret/a", {"fun": "state.apply", "fun_args": ["app"], "return": {"k": state}}],
        ["cmd.run", state],
        ["salt/netapi/hook/a", {"post": {"password": "p"}}],
    ]);
    let [live, replayed] = live_and_replayed(json!({"root_dir": root.path()}), events).await;
    assert_eq!(live, replayed);
}

#[tokio::test]
async fn a_call_that_the_journal_lacks_is_sought_there_once() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let events = Arc::clone(&run.events);
    let complete = async |jid: &str| {
        let tag = crate::salt::Tag::parse(format!("saltgate/job/{jid}/outcome/web1"));
        events.complete_from_journal(&mut super::Event::new(tag, &json!({}))).await
    };
    complete("1").await.unwrap();
    // With the journal closed, any search fails.
    run.stop().await;
    assert!(complete("1").await.is_ok());
    assert!(complete("2").await.is_err());
}

#[tokio::test]
async fn a_burst_stays_in_memory_only_while_many_may_want_it() {
    let root = TempDir::new().unwrap();
    let run = Run::start(root.path()).await;
    let many: Vec<_> = (0..20).map(|_| run.events.subscribe()).collect();
    run.fire(0..2 * KEPT.0).await;
    run.events.trim();
    assert_eq!(run.events.ring.lock().events.len(), 2 * KEPT.0);
    drop(many);
    run.events.trim();
    assert_eq!(run.events.ring.lock().events.len(), KEPT.0);
}
