//! How the fleet's status is recorded, erased, copied and kept within its limits.

use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::*;
use crate::model::NoticeKind;
use crate::model::status::{MinionStatus, SECOND, StateStatus};
use crate::testing::state_runs::{call, job_row, result_row, save_states, seconds_ago, states};

on_both! {
    the_status_is_the_same_in_any_order_and_with_repeats,
    saves_of_many_jobs_on_the_same_minions_take_turns,
    a_disproved_return_leaves_no_trace,
    a_jid_or_a_clock_in_the_future_freezes_no_status,
    each_change_of_status_is_one_notice_and_old_runs_are_none,
    deleted_data_leaves_the_status_and_does_not_come_back,
    a_backup_without_job_data_quotes_no_run,
    changes_are_found_by_each_filter,
    changes_go_by_age_and_then_those_of_every_run_first,
}

/// Adds 9 rows: a job, its result, and one or two in each of the status's tables.
pub(super) async fn fill_tables(store: &Store) {
    save_states(store, &seconds_ago(9), "state.apply", &[("m", "a+ b!")]).await;
    store.save_watch("w", &(1..2)).await.unwrap();
}

async fn status_of(store: &Store, minion: &str) -> StatusRow {
    store.statuses_of(&[minion]).await.unwrap().pop().unwrap()
}

async fn faults_of(store: &Store, minion: &str) -> Vec<FindingRow> {
    let mut faults = store.faults_of(&[minion], 100).await.unwrap();
    faults.sort_by_key(|row| row.status);
    faults
}

async fn changes(store: &Store, filter: &ChangeFilter, scope: ChangeScope<'_>) -> Vec<ChangeRow> {
    let heads = store.change_heads(filter, scope, None, 1000).await.unwrap();
    store.changes_at(&Vec::from_iter(heads.iter().map(|head| head.key))).await.unwrap()
}

async fn all_changes(store: &Store) -> Vec<ChangeRow> {
    changes(store, &ChangeFilter::default(), ChangeScope::All).await
}

async fn count(store: &Store, table: &str) -> i64 {
    sql(format!("SELECT count(*) FROM {table}")).value(&store.database).await.unwrap().unwrap()
}

/// Everything that the status quotes of calls and returns.
async fn quoted(store: &Store) -> String {
    let select = sql("SELECT call_json || coalesce(states_json, '') FROM state_runs
        UNION ALL SELECT coalesce(call_json, '') FROM minion_status
        UNION ALL SELECT call_json || coalesce(text_json, '') FROM state_findings
        UNION ALL SELECT call_json || coalesce(text_json, '') || coalesce(changes_json, '') FROM state_changes");
    select.column::<String>(&store.database).await.unwrap().concat()
}

async fn the_status_is_the_same_in_any_order_and_with_repeats(store: Store) {
    let steps = [
        ("state.apply@s", "a+ b c z"),
        ("state.apply@s", "a b! c z"),
        ("state.apply app", "b+"),
        ("state.apply@s", "a b c z"),
        ("state.apply@s", "c^ a! b z"),
        ("state.test", "a b? c z"),
        ("state.apply app", "c^ a!"),
    ];
    let jids: Vec<_> = (0..steps.len()).map(|at| seconds_ago(1000 - 60 * at as i64)).collect();
    let mut first = None;
    for seed in 0..12 {
        let minion = format!("m{seed}");
        let mut order: Vec<_> = (0..steps.len()).chain(0..steps.len()).collect();
        order.shuffle(&mut StdRng::seed_from_u64(seed));
        for at in order {
            // As after the history has dropped the job, so that the repeat reaches the status.
            sql("DELETE FROM jobs").run(&store.database).await.unwrap();
            save_states(&store, &jids[at], steps[at].0, &[(&minion, steps[at].1)]).await;
        }
        let mut row = status_of(&store, &minion).await;
        // Which alerts were raised does depend on the order.
        (row.minion, row.heard_at, row.alerts_json) = Default::default();
        let mut faults = faults_of(&store, &minion).await;
        faults.iter_mut().for_each(|row| row.minion.clear());
        let found = (row, faults);
        assert_eq!(*first.get_or_insert(found.clone()), found, "seed {seed}");
    }
    let (row, faults) = first.unwrap();
    assert_eq!(
        (row.status, row.since),
        (MinionStatus::Failed, Some(jids[4].time().as_microsecond()))
    );
    assert_eq!(row.jid.unwrap(), jids[6].as_str());
    let kinds = Vec::from_iter(faults.iter().map(|row| (row.status, row.by_requisite)));
    assert_eq!(
        kinds,
        [(StateStatus::Failed, false), (StateStatus::Failed, true), (StateStatus::Drifted, false)]
    );
    assert_eq!(faults[0].last_good_jid.as_deref(), Some(jids[3].as_str()));
    assert_eq!(all_changes(&store).await.len(), 2 * 12);
}

async fn saves_of_many_jobs_on_the_same_minions_take_turns(store: Store) {
    let ids: Vec<_> = (0..120).map(|number| format!("m{number}")).collect();
    let jids: Vec<_> = (0..4).map(|at| seconds_ago(100 - at)).collect();
    let save = |at: usize| {
        let mut minions: Vec<_> = ids.iter().map(|id| (&**id, ["a z", "a! z"][at / 2])).collect();
        minions.shuffle(&mut rand::rng());
        let (store, jid) = (&store, &jids[at]);
        async move { save_states(store, jid, "state.apply", &minions).await }
    };
    join_all([3, 0, 2, 1, 2, 3].map(save)).await;
    let rows = store.statuses_of(&Vec::from_iter(ids.iter().map(String::as_str))).await.unwrap();
    let since = Some(jids[2].time().as_microsecond());
    assert_eq!(
        rows.iter().filter(|it| (it.status, it.since) == (MinionStatus::Failed, since)).count(),
        120
    );
    assert_eq!(count(&store, "state_findings").await, 120);
}

async fn a_disproved_return_leaves_no_trace(store: Store) {
    save_states(&store, &seconds_ago(100), "state.apply", &[("m", "a! z")]).await;
    let before = (status_of(&store, "m").await, faults_of(&store, "m").await);
    let busy = serde_json::json!(["The function \"state.apply\" is running as PID 1"]);
    let withdrawn = ResultRow { return_json: None, ..result("m", "pending") };
    let spec = call("state.apply");
    for truth in [result_row(&spec, "m", &busy), withdrawn] {
        let jid = Jid::generate();
        save_states(&store, &jid, "state.apply", &[("m", "a+ z")]).await;
        assert_eq!(status_of(&store, "m").await.status, MinionStatus::Changed);
        let truth = ResultRow { precedence: Precedence::Override, ..truth };
        store.save_job(&job_row(&jid, &spec), true, &[truth]).await.unwrap();
        assert_eq!((status_of(&store, "m").await, faults_of(&store, "m").await), before);
        assert_eq!(
            count(&store, "state_changes").await + count(&store, "state_change_names").await,
            0
        );
    }
}

async fn a_jid_or_a_clock_in_the_future_freezes_no_status(store: Store) {
    save_states(&store, &seconds_ago(-100_000_000), "state.apply@s", &[("m", "a! b+ z")]).await;
    assert!(all_changes(&store).await[0].key.at <= now_in_micros());
    save_states(&store, &Jid::generate(), "state.apply", &[("m", "a z")]).await;
    assert_eq!(status_of(&store, "m").await.status, MinionStatus::Clean);

    let ahead = sql("UPDATE state_runs SET at = at + $1").bind(100_000_000 * SECOND);
    ahead.run(&store.database).await.unwrap();
    save_states(&store, &Jid::generate(), "state.apply", &[("m", "a+ z")]).await;
    assert_eq!(status_of(&store, "m").await.status, MinionStatus::Changed);
}

async fn each_change_of_status_is_one_notice_and_old_runs_are_none(store: Store) {
    use NoticeKind::{MinionFailed, MinionRecovered, MinionStale};
    let kinds = vec![MinionFailed, MinionRecovered, MinionStale];
    store.set_subscribers(vec![Subscriber {
        name: "ops".into(),
        kinds,
        since: Default::default(),
    }]);
    store.begin_status().await.unwrap();
    save_states(&store, &seconds_ago(100), "state.apply", &[("old", "a! z")]).await;
    let mut jids = Vec::new();
    for words in ["a z", "a! z", "a! z", "a+ z", "a z"] {
        jids.push(Jid::generate());
        save_states(&store, jids.last().unwrap(), "state.apply", &[("m", words)]).await;
    }
    for _ in 0..2 {
        let overdue = store.overdue_minions(Some(1), now_in_micros() + SECOND).await.unwrap();
        store.mark_stale(&Vec::from_iter(overdue.into_iter().map(|it| (it, 7)))).await.unwrap();
    }
    let row = status_of(&store, "m").await;
    assert_eq!((row.status, row.since), (MinionStatus::Stale, Some(7)));
    assert_eq!(status_of(&store, "old").await.status, MinionStatus::Failed);
    save_states(&store, &Jid::generate(), "state.apply app", &[("m", "a+")]).await;
    assert_eq!(status_of(&store, "m").await.since, Some(7));
    jids.push(Jid::generate());
    save_states(&store, &jids[5], "state.apply", &[("m", "a+ z")]).await;
    assert_eq!(status_of(&store, "m").await.since, Some(jids[5].time().as_microsecond()));

    let select = sql("SELECT kind, subject, jid FROM notices ORDER BY position");
    let notices: Vec<(NoticeKind, String, String)> = select.all(&store.database).await.unwrap();
    let found = Vec::from_iter(notices.iter().map(|(kind, id, jid)| (*kind, &**id, &**jid)));
    let wanted = [(MinionFailed, 1), (MinionRecovered, 3), (MinionStale, 4), (MinionRecovered, 5)];
    assert_eq!(found, wanted.map(|(kind, at)| (kind, "m", jids[at].as_str())));
}

async fn deleted_data_leaves_the_status_and_does_not_come_back(store: Store) {
    let (jid, dropped) = (seconds_ago(100), seconds_ago(90));
    save_states(&store, &jid, "state.apply planted", &[("m", "planted1! planted2+ z")]).await;
    save_states(&store, &dropped, "state.apply planted", &[("o", "planted1! planted2+ z")]).await;
    sql("DELETE FROM jobs WHERE jid = $1")
        .bind(dropped.as_str())
        .run(&store.database)
        .await
        .unwrap();
    assert!(quoted(&store).await.contains("planted"));
    store.delete_job_data(jid.as_str()).await.unwrap();
    store.delete_job_data(dropped.as_str()).await.unwrap();
    save_states(&store, &jid, "state.apply planted", &[("late", "planted1! planted2+ z")]).await;
    // This derives the findings anew.
    save_states(&store, &seconds_ago(50), "state.apply other", &[("m", "b")]).await;
    assert!(!quoted(&store).await.contains("planted"));
    assert_eq!(
        (all_changes(&store).await.len(), count(&store, "state_change_names").await),
        (3, 0)
    );
    for minion in ["m", "o", "late"] {
        assert_eq!(status_of(&store, minion).await.status, MinionStatus::Failed);
        assert_eq!(faults_of(&store, minion).await.len(), 1);
    }

    let other = seconds_ago(40);
    let line = "state.single user.present ann password=planted";
    save_states(&store, &other, line, &[("m", "planted1! planted2+")]).await;
    sql("DELETE FROM jobs").run(&store.database).await.unwrap();
    let config = crate::config::tests::config_with(&serde_json::json!({}));
    crate::jobs::forget_secrets(&store, &config.own.masks).await.unwrap();
    assert!(!quoted(&store).await.contains("planted"));
}

async fn a_backup_without_job_data_quotes_no_run(store: Store) {
    save_states(
        &store,
        &seconds_ago(100),
        "state.apply planted",
        &[("m", "planted1! planted2+ z")],
    )
    .await;
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("backup");
    store.back_up(&file, JobData::LeftOut).await.unwrap();
    assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("planted"));

    // The restored failure is older than a run that has mended it.
    let target = Store::open(&folder.path().join("state"), None).await.unwrap();
    save_states(&target, &seconds_ago(50), "state.apply", &[("m", "a")]).await;
    target.restore(&file, false).await.unwrap();
    target.revise_statuses(None, now_in_micros()).await.unwrap();
    assert_eq!(status_of(&target, "m").await.status, MinionStatus::Clean);
    assert_eq!((faults_of(&target, "m").await.len(), all_changes(&target).await.len()), (0, 1));
}

async fn changes_are_found_by_each_filter(store: Store) {
    let jids = [400, 300, 200, 100].map(seconds_ago);
    for jid in &jids[..3] {
        save_states(&store, jid, "state.apply", &[("m", "a+ z"), ("n", "a z")]).await;
    }
    store.claim_jid(&jids[3], &anns_key()).await.unwrap();
    let (spec, mut value) = (call("state.apply app"), states("b+"));
    value["pkg_|-tools_|-tools_|-latest"] =
        serde_json::json!({"result": true, "changes": {"openssl": {"new": "3"}}});
    store
        .save_job(&job_row(&jids[3], &spec), true, &[result_row(&spec, "n", &value)])
        .await
        .unwrap();

    let all = ChangeFilter::default;
    let named = |name: &str| ChangeFilter { name: Some(name.into()), ..all() };
    let time = Some(jids[1].time().as_microsecond());
    let before = Some(all_changes(&store).await[0].key);
    let few = ["m".to_owned()];
    let many: Vec<_> = (0..200).map(|number| number.to_string()).chain(["n".into()]).collect();
    for (filter, scope, wanted) in [
        (all(), ChangeScope::All, "nnmmm"),
        (ChangeFilter { before, ..all() }, ChangeScope::All, "nmmm"),
        (ChangeFilter { minion: Some("n".into()), ..all() }, ChangeScope::All, "nn"),
        (ChangeFilter { since: time, ..all() }, ChangeScope::All, "nnmm"),
        (ChangeFilter { until: time, ..all() }, ChangeScope::All, "m"),
        (ChangeFilter { every_run: Some(false), ..all() }, ChangeScope::All, "nn"),
        (ChangeFilter { every_run: Some(true), ..all() }, ChangeScope::All, "mmm"),
        (named("/etc/b"), ChangeScope::All, "n"),
        (named("openssl"), ChangeScope::OnMinions(&many), "n"),
        (named("diff"), ChangeScope::All, ""),
        (ChangeFilter { since: time, before, ..named("a") }, ChangeScope::OnMinions(&few), "mm"),
        (ChangeFilter { minion: Some("n".into()), ..named("a") }, ChangeScope::All, ""),
        (all(), ChangeScope::OfOwner("ann"), "nn"),
        (all(), ChangeScope::OnMinions(&[]), ""),
    ] {
        let found = changes(&store, &filter, scope).await;
        assert_eq!(String::from_iter(found.into_iter().map(|row| row.minion)), wanted);
    }
    assert_eq!(store.minions_with_changes(2).await.unwrap().unwrap(), ["m", "n"]);
}

async fn changes_go_by_age_and_then_those_of_every_run_first(store: Store) {
    for (seconds, words) in
        [(5000, "old+"), (900, "b+"), (800, "c+"), (300, "a+"), (200, "a+"), (100, "a+")]
    {
        save_states(&store, &seconds_ago(seconds), "state.apply", &[("m", words)]).await;
    }
    let one: i64 =
        sql("SELECT min(bytes) FROM state_changes").value(&store.database).await.unwrap().unwrap();
    for (room, for_size, left) in [(9, 0, "aaacb"), (3, 2, "acb"), (1, 2, "c")] {
        let retention = Retention { age: Duration::from_secs(1000), bytes: (room * one) as u64 };
        assert_eq!(store.sweep_changes(retention, &at_time(now())).await.unwrap(), for_size);
        let id = |row: ChangeRow| {
            row.changes_json.unwrap().replace(r#"{"diff":"+"#, "").replace(r#""}"#, "")
        };
        assert_eq!(String::from_iter(all_changes(&store).await.into_iter().map(id)), left);
        assert_eq!(count(&store, "state_change_names").await, 2 * left.len() as i64);
    }
    assert_eq!(store.idle_minions(50.0, &at_time(now())).await.unwrap(), ["m"]);
    assert!(store.idle_minions(150.0, &at_time(now())).await.unwrap().is_empty());
}
