//! The status of a gateway beside a fake master: who sees what, and the background work.

use serde_json::{Value, json};

use crate::auth::Principal;
use crate::model::status::{MinionStatus, SECOND, StateStatus};
use crate::model::{Jid, Owner, Target};
use crate::store::{
    ChangeFilter, ChangeKey, JobData, MinionRuns, ResultRow, Store, now, now_in_micros,
};
use crate::testing::fleet::{reads_of, user_with};
use crate::testing::state_runs::{call, job_row, result_row, save_states, seconds_ago, states};
use crate::testing::{Site, eventually, pass, user};

const FAULTS: [StateStatus; 2] = [StateStatus::Failed, StateStatus::Drifted];

fn on_webs() -> Principal {
    user_with(json!([{"web*": ["state.apply", "state.test"]}]))
}

impl Site {
    /// As in `db1:clean web1:failed`.
    async fn statuses(&self, who: &Principal) -> String {
        let page = self.gateway.status.minions(who, None, &[], None, 100).await.unwrap();
        let each = page.items.iter().map(|it| {
            format!("{}:{}", it.minion, if it.hidden { "hidden" } else { it.status.into() })
        });
        Vec::from_iter(each).join(" ")
    }

    async fn failing(&self, who: &Principal) -> Value {
        json!(self.gateway.status.states(who, None, &FAULTS, None, 100).await.unwrap().items)
    }

    async fn changes_named(&self, who: &Principal, name: Option<&str>) -> Value {
        let filter = ChangeFilter { name: name.map(String::from), ..ChangeFilter::default() };
        json!(self.gateway.status.changes(who, None, filter, 100).await.unwrap().items)
    }

    async fn all_shown_to(&self, who: &Principal) -> String {
        let minions = self.gateway.status.minions(who, None, &[], None, 100).await.unwrap().items;
        let mut shown =
            vec![json!(minions), self.failing(who).await, self.changes_named(who, None).await];
        for state in self.failing(&user("ann")).await.as_array().unwrap() {
            let detail = self.gateway.status.state(who, None, state["key"].as_str().unwrap());
            shown.push(json!(detail.await.unwrap()));
        }
        json!(shown).to_string()
    }
}

fn column(items: &Value, name: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_return_on_the_bus_or_in_the_job_cache_is_read_by_its_states() {
    let mut site = Site::start().await;
    let run = |site: &Site, minion: &str, words: &str| {
        let load = site.master.store_job(Jid::generate().as_str(), "state.apply", &[minion.into()]);
        site.master.take_return(minion, &load, states(words), 0, true);
    };
    pass(1).await;
    run(&site, "web1", "a! z");
    pass(10).await;
    site.node.kill().await;
    run(&site, "db1", "a! z");
    run(&site, "db1", "a+ z");
    site.restart_after(1).await;
    let wanted = "db1:changed web1:failed web2:unknown";
    eventually(wanted, async || (site.statuses(&user("ann")).await == wanted).then_some(())).await;
}

#[tokio::test(start_paused = true)]
async fn a_state_has_its_minions_by_message_and_causes_come_first() {
    let site = Site::start().await;
    let (status, ann) = (&site.gateway.status, user("ann"));
    let [good, first, second] = [300, 200, 100].map(seconds_ago);
    save_states(site.store(), &good, "state.apply", &[("web2", "a b z")]).await;
    save_states(site.store(), &first, "state.apply", &[("web2", "a! b^ z")]).await;
    save_states(
        site.store(),
        &second,
        "state.apply",
        &[("web1", "a! b^ z"), ("db1", "a^ b^ c! z")],
    )
    .await;
    save_states(site.store(), &seconds_ago(50), "state.test", &[("web1", "a! b^ z?")]).await;

    let failing = site.failing(&ann).await;
    assert_eq!(
        (column(&failing, "id"), column(&failing, "count")),
        (json!(["a", "c", "b", "z"]), json!([3, 1, 3, 1]))
    );
    let one = status.states(&ann, None, &FAULTS, None, 3).await.unwrap();
    let two = status.states(&ann, None, &FAULTS, one.next, 3).await.unwrap();
    assert_eq!((json!(two.items), two.next), (json!([failing[3]]), None));

    let key = failing[0]["key"].as_str().unwrap();
    let detail = json!(status.state(&ann, None, key).await.unwrap());
    let wanted = json!({
        "minion": "web2", "jid": first.as_str(), "last_good_jid": good.as_str(), "last_good_at": good.time(),
    });
    assert_eq!((&detail["first"], &detail["since"]), (&wanted, &json!(first.time())));
    assert_eq!(column(&detail["messages"], "minions"), json!([["web1", "web2"], ["db1"]]));
    let on_db = status.state(&ann, Some(Target::glob("db*")), key).await.unwrap().unwrap();
    assert_eq!((on_db.minions, on_db.state.by_requisite), (vec!["db1".to_owned()], true));

    let one = status.minions(&ann, None, &[MinionStatus::Failed], None, 2).await.unwrap();
    assert_eq!(column(&json!(one.items[0].failed_states), "id"), json!(["c", "a", "b"]));
    let two = status.minions(&ann, None, &[MinionStatus::Failed], one.next, 2).await.unwrap();
    assert_eq!((column(&json!(two.items), "minion"), two.next), (json!(["web2"]), None));
}

#[tokio::test(start_paused = true)]
async fn a_limited_user_sees_of_each_run_what_they_would_of_its_job() {
    let site = Site::start().await;
    let (store, bob) = (site.store(), on_webs());
    let everywhere = [("web1", "a! b+ z"), ("db1", "a! b+ unseen! z")];
    save_states(store, &seconds_ago(300), "state.apply", &everywhere).await;
    save_states(
        store,
        &seconds_ago(200),
        "state.apply app pillar={a:1}",
        &[("web2", "unseen! unseen2+")],
    )
    .await;
    let spec = call("state.apply broken");
    let error = result_row(&spec, "web1", &json!(["Rendering failed: unseen"]));
    store.save_job(&job_row(&seconds_ago(150), &spec), true, &[error]).await.unwrap();

    assert_eq!(site.statuses(&bob).await, "web1:failed web2:failed");
    let failing = site.failing(&bob).await;
    assert_eq!(column(&failing, "count"), json!([1, 1]));
    let shown = site.all_shown_to(&bob).await;
    assert!(shown.contains("no source") && shown.contains("render_error"));
    for hidden in ["unseen", "db1", "/etc/", "diff"] {
        assert!(
            site.all_shown_to(&user("ann")).await.contains(hidden) && !shown.contains(hidden),
            "{hidden}"
        );
    }
    assert_eq!(
        site.gateway.status.minion(&bob, None, "web2").await.unwrap().unwrap().failed_count,
        0
    );
    assert!(site.gateway.status.minion(&bob, None, "db1").await.unwrap().is_none());
    for (name, minions) in [("b", json!(["web1"])), ("/etc/b", json!([])), ("unseen2", json!([]))] {
        assert_eq!(
            column(&site.changes_named(&bob, Some(name)).await, "minion"),
            minions,
            "{name}"
        );
    }

    // Their own run shows whole, and one that they could not have run shows nothing.
    let own = seconds_ago(100);
    store.claim_jid(&own, &Owner { identity: bob.identity.clone(), api_key: None }).await.unwrap();
    save_states(store, &own, "state.apply app pillar={a:1}", &[("web1", "mine+")]).await;
    assert_eq!(
        column(&site.changes_named(&bob, Some("/etc/mine")).await, "changes"),
        json!([{"diff": "+mine"}])
    );
    save_states(store, &seconds_ago(50), "state.highstate", &[("web2", "unseen! z")]).await;
    assert_eq!(site.statuses(&bob).await, "web1:failed web2:hidden");
    let counts = site.gateway.status.counts(&bob, None).await.unwrap();
    assert_eq!((counts.total, counts.failed, counts.unknown, counts.hidden), (2, 1, 1, 1));
    let failed =
        site.gateway.status.minions(&bob, None, &[MinionStatus::Failed], None, 9).await.unwrap();
    assert_eq!(failed.items.len(), 1);
    assert_eq!(site.statuses(&user("bob")).await, "web1:hidden web2:hidden");
}

#[tokio::test(start_paused = true)]
async fn a_limited_users_changes_are_found_among_many_others_in_a_few_queries() {
    let site = Site::start().await;
    let bob = user_with(json!([{"G@role:web": ["state.*"]}]));
    site.set_grains("web1", json!({"role": "web"}));
    save_states(site.store(), &seconds_ago(900), "state.apply", &[("web1", "a+ b+ c+")]).await;
    let words = Vec::from_iter((0..400).map(|number| format!("s{number}+"))).join(" ");
    for number in 0..10 {
        save_states(site.store(), &seconds_ago(800 - number), "state.apply", &[("db1", &words)])
            .await;
    }
    let (one, reads) =
        reads_of(site.gateway.status.changes(&bob, None, ChangeFilter::default(), 2)).await;
    let one = one.unwrap();
    assert!(reads.rows < 1200, "{reads:?}");
    let before = ChangeKey::parse(&one.next.unwrap());
    let two = site.gateway.status.changes(
        &bob,
        None,
        ChangeFilter { before, ..ChangeFilter::default() },
        2,
    );
    let two = two.await.unwrap();
    assert_eq!(
        (column(&json!(one.items), "id"), column(&json!(two.items), "id")),
        (json!(["c", "b"]), json!(["a"]))
    );
    assert!(two.next.is_none());
}

#[tokio::test(start_paused = true)]
async fn only_watched_time_makes_a_minion_stale_and_a_setting_replaces_its_rhythm() {
    let site = Site::start().await;
    let (status, ann) = (&site.gateway.status, user("ann"));
    let scheduled = [7000, 6000, 5000].map(|seconds| (seconds, "state.apply@s", "web1"));
    for (seconds, line, minion) in scheduled.into_iter().chain([(5000, "state.apply", "db1")]) {
        // The minion's clock is a day behind.
        let (spec, arrived_at) = (call(line), now() - seconds as f64);
        let job = job_row(&seconds_ago(seconds + 86_400), &spec);
        site.store().save_job(&job, true, &[]).await.unwrap();
        let reports = &result_row(&spec, minion, &states("a")).reports;
        let runs =
            vec![MinionRuns { minion, reports, replaces: false, arrived_at, return_digest: None }];
        site.store().add_old_runs(&job, runs).await.unwrap();
    }
    let now = now_in_micros();
    let ago = |seconds: i64| now - seconds * SECOND;
    site.store().save_watch("before", &(ago(9000)..ago(4000))).await.unwrap();
    status.mark_stale(ago(2400)..now).await.unwrap();
    assert_eq!(site.statuses(&ann).await, "db1:clean web1:clean web2:unknown");
    status.mark_stale(ago(2600)..now).await.unwrap();
    assert_eq!(site.statuses(&ann).await, "db1:clean web1:stale web2:unknown");
    let since = status.minion(&ann, None, "web1").await.unwrap().unwrap().since.unwrap();
    assert!((since.as_microsecond() - ago(100)).abs() < 10 * SECOND);

    for (seconds, wanted) in [
        (6000, "db1:clean web1:clean web2:unknown"),
        (60, "db1:stale web1:stale web2:unknown"),
        (0, "db1:clean web1:clean web2:unknown"),
    ] {
        site.reconfigure(
            json!({"saltgate": {"python": "/nonexistent", "stale_after_seconds": seconds}}),
        )
        .await;
        status.tidy(false).await.unwrap();
        status.mark_stale(ago(2600)..now).await.unwrap();
        assert_eq!(site.statuses(&ann).await, wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_leaves_with_its_key_unless_it_is_behind_a_syndic() {
    for (has_syndics, others) in [(false, ""), (true, "edge1:failed ")] {
        let site = Site::with(json!({"order_masters": has_syndics})).await;
        let ann = user("ann");
        save_states(
            site.store(),
            &seconds_ago(9),
            "state.apply",
            &[("db1", "a! b+ z"), ("edge1", "a! z")],
        )
        .await;
        pass(40).await;
        std::fs::remove_file(site.gateway.config().master.pki_dir.join("minions/db1")).unwrap();
        assert_eq!(site.statuses(&ann).await, format!("{others}web1:unknown web2:unknown"));
        assert_eq!(site.failing(&ann).await.as_array().unwrap().len(), usize::from(has_syndics));
        pass(40).await;
        site.accept("db1");
        assert_eq!(
            site.statuses(&ann).await,
            format!("db1:unknown {others}web1:unknown web2:unknown")
        );
        assert_eq!(column(&site.changes_named(&ann, None).await, "minion"), json!(["db1"]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_is_built_from_a_history_that_has_none() {
    let site = Site::start().await;
    let ann = user("ann");
    let folder = tempfile::TempDir::new().unwrap();
    let _clock = crate::testing::hold_clock();
    let old = Store::open(folder.path(), None).await.unwrap();
    let spec = call("state.apply");
    let plain = |minion, words| ResultRow {
        reports: Vec::new(),
        ..result_row(&spec, minion, &states(words))
    };
    let jids: Vec<_> = (0..210).map(|number| seconds_ago(9000 - number)).collect();
    for (number, jid) in jids.iter().enumerate() {
        let row = plain("web1", if number < 3 { "a+ z" } else { "a! z" });
        old.save_job(&job_row(jid, &spec), true, &[row]).await.unwrap();
    }
    let thinned = ResultRow {
        thinned: true,
        return_json: Some(states("b!").to_string()),
        ..plain("web2", "b! z")
    };
    let gone = ResultRow { return_json: None, ..plain("db1", "a! z") };
    old.save_job(&job_row(&seconds_ago(200), &spec), true, &[plain("web2", "a! z")]).await.unwrap();
    old.save_job(&job_row(&seconds_ago(100), &spec), true, &[thinned, gone]).await.unwrap();
    let mut masked = call("state.apply");
    masked.call.arguments = json!([crate::model::secrets::MASK]);
    let mended = ResultRow { return_json: None, ..plain("web2", "c! z") };
    old.save_job(&job_row(&seconds_ago(50), &masked), true, &[mended]).await.unwrap();
    let file = folder.path().join("backup");
    old.back_up(&file, JobData::Included).await.unwrap();
    site.store().restore(&file, false).await.unwrap();
    drop(_clock);

    let status = &site.gateway.status;
    assert!(status.counts(&ann, None).await.unwrap().building);
    eventually("the build", async || {
        (!status.counts(&ann, None).await.unwrap().building).then_some(())
    })
    .await;
    assert_eq!(site.statuses(&ann).await, "db1:failed web1:failed web2:failed");
    assert_eq!(
        status.minion(&ann, None, "web1").await.unwrap().unwrap().since,
        Some(jids[3].time())
    );
    let web2 = status.minion(&ann, None, "web2").await.unwrap().unwrap();
    assert_eq!(column(&json!(web2.failed_states), "id"), json!(["b"]));
    assert_eq!(site.changes_named(&ann, None).await.as_array().unwrap().len(), 3);
}
