//! Large returns on their way from the bus and the job cache to the history and the journal.

use serde_json::{Value, json};

use crate::jobs::ResultFilter;
use crate::model::Jid;
use crate::python;
use crate::salt::fake::Script;
use crate::testing::highstates::highstate;
use crate::testing::{Site, command, eventually, pass, user};

/// Starts a job that only the test answers, on `web1` and `web2`. Gives its jid and load.
async fn held_job(site: &Site) -> (Jid, Value) {
    for minion in ["web1", "web2"] {
        site.minion(minion).script("a", Script::held());
    }
    let jid = site.run(command("web*", "a")).await;
    let load = json!({"jid": jid.as_str(), "fun": "cmd.run", "arg": ["a"], "user": "ann"});
    (jid, load)
}

/// Each return or gap in a replay of the job's events, once they have left memory.
async fn replayed(site: &Site, jid: &Jid) -> Vec<Value> {
    for _ in 0..3000 {
        site.gateway.events.announce("filler", &json!({}), None);
    }
    pass(1).await;
    let viewer = site.gateway.policy.viewer(&user("ann"));
    let replay = site.gateway.events.replay(jid, None, Vec::new(), Some(json!({})));
    let _clock = crate::testing::hold_clock();
    let mut events = replay.await.unwrap().unwrap();
    let mut seen = Vec::new();
    while let Some(event) = events.next_for(&viewer).await {
        if event.tag.contains("/ret/") {
            assert_eq!(
                event.json,
                python::json(&json!({"tag": event.tag.as_str(), "data": event.data()}))
            );
            seen.push(event.data()["return"].take());
        } else if event.tag.ends_with("/gap") {
            seen.push("gap".into());
        }
    }
    seen
}

async fn journal_bytes(site: &Site, jid: &Jid) -> usize {
    let _clock = crate::testing::hold_clock();
    let (rows, _) =
        site.gateway.events.journal.read(0, i64::MAX, Some(jid.as_str())).await.unwrap();
    rows.iter().map(|row| row.json.len()).sum()
}

#[tokio::test(start_paused = true)]
async fn a_run_is_stored_once_and_replayed_exactly() {
    let site = Site::start().await;
    let (jid, load) = held_job(&site).await;
    let runs = [highstate("web1", 0, 2), highstate("web2", 1, 0)];
    site.master.take_return("web1", &load, runs[0].clone(), 0, true);
    site.master.take_return("web2", &load, runs[1].clone(), 2, true);
    assert_eq!(site.finished(&jid).await, "web1:succeeded web2:failed");
    pass(5).await;
    site.master.expire_job(jid.as_str());

    let stored = site.results(&jid).await.into_iter().map(|row| row.return_json.unwrap());
    assert_eq!(stored.collect::<Vec<_>>(), runs.each_ref().map(Value::to_string));
    assert!((1..5000).contains(&journal_bytes(&site, &jid).await));
    assert_eq!(replayed(&site, &jid).await, runs);
}

#[tokio::test(start_paused = true)]
async fn a_live_job_lets_go_of_a_stored_return_and_a_forged_second_one_changes_nothing() {
    let site = Site::start().await;
    let (jid, load) = held_job(&site).await;
    let [real, forged] = [highstate("web1", 0, 0), highstate("web1", 0, 1)];
    site.master.take_return("web1", &load, real.clone(), 0, true);
    pass(5).await;
    let live = site.gateway.history.resume_if_local(&jid).await.unwrap().unwrap();
    assert!(live.result("web1").unwrap().answer.unwrap().is_released());

    let event = json!({"id": "web1", "jid": jid.as_str(), "fun": "cmd.run", "return": forged, "retcode": 1});
    site.master.fire(format!("salt/job/{jid}/ret/web1"), event);
    site.master.take_return("web2", &load, true.into(), 0, true);
    assert_eq!(site.finished(&jid).await, "web1:succeeded web2:succeeded");
    pass(5).await;
    assert_eq!(site.results(&jid).await[0].return_json, Some(real.to_string()));
    assert_eq!(replayed(&site, &jid).await, [real, forged, true.into()]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_never_gives_another_return_in_place_of_the_one_that_was_fired() {
    let site = Site::start().await;
    let (jid, load) = held_job(&site).await;
    let [real, forged] = [highstate("web1", 1, 0), highstate("web1", 0, 0)];
    site.master.take_return("web1", &load, real.clone(), 2, false);
    let event = json!({"id": "web1", "jid": jid.as_str(), "fun": "cmd.run", "return": forged, "retcode": 0});
    site.master.fire(format!("salt/job/{jid}/ret/web1"), event);
    pass(1).await;
    site.master.take_return("web2", &load, true.into(), 0, true);
    assert_eq!(site.finished(&jid).await, "web1:failed web2:succeeded");
    pass(5).await;
    assert_eq!(replayed(&site, &jid).await, [json!("gap"), true.into()]);
}

#[tokio::test(start_paused = true)]
async fn a_job_of_many_reads_is_imported_whole_and_paged_without_a_hole() {
    let mut site = Site::start().await;
    site.kill().await;
    let jid = Jid::generate();
    let minions: Vec<_> = (0..150).map(|number| format!("m{number:03}")).collect();
    let load = site.master.store_job(jid.as_str(), "cmd.run", &minions);
    let value =
        |minion: &str| Value::from(minion.repeat(if minion < "m020" { 250_000 } else { 1 }));
    for minion in &minions {
        site.master.take_return(minion, &load, value(minion), 0, false);
    }
    site.node = site.another_node().await;
    let mut job = eventually("the import", async || site.job_as("ann", &jid).await).await;
    assert!(job.done);

    let mut filter = ResultFilter::default();
    let mut pages = Vec::new();
    loop {
        let page = site.gateway.history.results(&mut job, None, &filter, 100).await.unwrap();
        pages.push(page.items);
        filter.after = page.next;
        if filter.after.is_none() {
            break;
        }
    }
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [17, 100, 33]);
    for (row, minion) in pages.concat().into_iter().zip(&minions) {
        assert!(row.minion == *minion && row.return_json == Some(format!("{}", value(minion))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_run_is_replayed_without_a_gap() {
    let site = Site::start().await;
    pass(1).await;
    let jid = Jid::generate();
    let run = highstate("web1", 0, 1);
    let load = site.master.store_job(jid.as_str(), "state.apply", &["web1".into()]);
    site.master.take_return("web1", &load, run.clone(), 0, false);
    let event = json!({
        "id": "web1", "tgt": "web1", "jid": jid.as_str(), "fun": "state.apply", "fun_args": [],
        "schedule": "nightly", "return": run, "retcode": 0, "success": true,
    });
    site.master.fire(format!("salt/job/{jid}/ret/web1"), event);
    pass(5).await;
    assert_eq!(site.job(&jid).await.spec.schedule(), Some("nightly"));
    assert_eq!(replayed(&site, &jid).await, [run]);
}
