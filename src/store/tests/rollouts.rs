//! A rollout's counts, checks and retries.

use futures_util::future::join_all;
use serde_json::json;

use super::listings::add;
use super::*;
use crate::model::CheckState::{Passed, Skipped};
use crate::model::Outcome::{Failed, Offline, Pending, Succeeded};
use crate::model::{CheckSpec, CheckState, Failure};
use crate::testing::fleet::old_jid;

on_both! {
    a_rollouts_counts_follow_its_batches_and_late_returns,
    a_checks_verdicts_count_as_failures_and_its_tries_are_marked,
    only_one_retry_gets_a_minion,
    a_batch_that_is_undone_leaves_no_trace,
}

async fn tally(store: &Store) -> RolloutTally {
    let row = store.rollout("r1").await.unwrap().unwrap();
    let tally = store.rollout_tallies(&[row]).await.unwrap().remove("r1").unwrap();
    let failures: u64 = tally.count_by(|it| it.failure()).values().sum();
    assert_eq!(store.rollout_failures("r1").await.unwrap(), failures as i64);
    tally
}

async fn a_rollouts_counts_follow_its_batches_and_late_returns(store: Store) {
    add_rollout_on(&store, &[("a", 1), ("b", 1), ("c", 1), ("d", 2), ("e", 2)]).await;
    let check = async |counts: &[(Outcome, u64)], unconfirmed: &[&str], failures| {
        let tally = tally(&store).await;
        assert_eq!(Vec::from_iter(tally.count_by(|it| Some(it.outcome))), counts);
        assert_eq!(tally.unconfirmed, unconfirmed);
        assert_eq!(store.rollout_failures("r1").await.unwrap(), failures);
    };
    check(&[(Pending, 5)], &[], 0).await;
    assert_eq!(store.last_rollout_job("r1", false).await.unwrap(), None);

    let jid = old_jid(0).to_string();
    let lease = begin_batch(&store, &jid).await;
    add(&store, 0, "a.a", &[("a", Succeeded), ("b", Offline)]).await;
    check(&[(Pending, 3), (Succeeded, 1), (Offline, 1)], &[], 1).await;
    let mut minions = store.batch_minions("r1", &jid).await.unwrap();
    for row in minions.iter_mut().filter(|row| row.outcome.is_none()) {
        (row.outcome, row.unconfirmed) = (Some(Failed), true);
    }
    store.end_job(&lease, &jid, &minions, 0.0).await.unwrap();
    check(&[(Pending, 2), (Succeeded, 1), (Failed, 1), (Offline, 1)], &["c"], 2).await;
    add(&store, 0, "a.a", &[("b", Succeeded), ("c", Succeeded)]).await;
    check(&[(Pending, 2), (Succeeded, 3)], &[], 0).await;

    assert_eq!(tally(&store).await.next_batch, Some((2, 2)));
    assert_eq!(store.last_rollout_job("r1", false).await.unwrap(), Some(jid));
    let after = Some(("b".into(), String::new()));
    let selection = MinionSelection { after, limit: Some(2), failed_only: false };
    let page = store.rollout_minions("r1", &selection).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|row| &row.planned.minion)), ["c", "d"]);
}

async fn a_checks_verdicts_count_as_failures_and_its_tries_are_marked(store: Store) {
    let call = CallSpec::new(json!("b.b"), json!(["PLANTED"]));
    let check = CheckSpec { call, expect: Some(json!("PLANTED")), timeout: Duration::ZERO };
    let row = RolloutRow { check_json: Some(check.to_json()), ..rollout_row("r1") };
    let minions = planned(&[("a", 1), ("b", 1), ("c", 1), ("d", 2)]);
    store.add_rollout(&row, None, &minions, None).await.unwrap();
    let [jid, try_jid] = [0, 1].map(|number| old_jid(number).to_string());
    let lease = begin_batch(&store, &jid).await;
    add(&store, 0, "a.a", &[("a", Succeeded), ("b", Succeeded), ("c", Offline)]).await;
    let mut minions = store.batch_minions("r1", &jid).await.unwrap();
    for row in &mut minions {
        row.check_state =
            Some(if row.planned.minion == "c" { Skipped } else { CheckState::Pending });
    }
    store.end_job(&lease, &jid, &minions, 0.0).await.unwrap();
    let second = Duration::from_secs(1);
    assert!(store.begin_check_try(&lease, &jid, &try_jid, second, second).await.unwrap());
    assert_eq!(store.check_tries("r1", 1, &jid).await.unwrap(), [try_jid.as_str()]);
    add(&store, 1, "b.b", &[("a", Succeeded), ("b", Failed)]).await;
    let verdicts = [("a", None), ("b", Some("No."))].map(|(minion, objection)| CheckVerdict {
        minion: minion.into(),
        jid: try_jid.clone(),
        objection: objection.map(String::from),
    });
    assert!(store.save_check_verdicts(&lease, &jid, &verdicts).await.unwrap());
    store.end_check(&lease, &jid, CheckState::Failed, "Late.", 0.0).await.unwrap();
    add(&store, 0, "a.a", &[("c", Succeeded)]).await;

    let tally = tally(&store).await;
    let failures = [(Failure::CheckFailed, 1), (Failure::Unchecked, 1)];
    assert_eq!(tally.count_by(|it| it.failure()), failures.into());
    assert_eq!(tally.count_by(|it| it.check)[&Passed], 1);
    let selection = MinionSelection { failed_only: true, ..MinionSelection::default() };
    let failed = store.rollout_minions("r1", &selection).await.unwrap();
    assert_eq!(failed[0].check_reason.as_deref(), Some("Late. No."));
    assert_eq!(store.failed_rollout_minions("r1").await.unwrap(), ["b", "c"]);

    let listed = async |filter| {
        let jobs = store.jobs(&filter, 9).await.unwrap();
        Vec::from_iter(jobs.iter().map(|job| (job.rollout.is_some(), job.is_check)))
    };
    let of_rollout = JobFilter { rollout: Some("r1".into()), ..JobFilter::default() };
    assert_eq!(listed(of_rollout).await, [(true, true), (true, false)]);
    let plain = JobFilter { without_checks: true, ..JobFilter::default() };
    let counted = store.count_outcomes(&plain, 8).await.unwrap();
    assert_eq!(counted.iter().map(|it| it.count).sum::<u64>(), 3);
    assert_eq!(listed(plain).await, [(true, false)]);

    assert!(store.hold_rollout(&lease, 1, "Held.").await.unwrap());
    store.delete_job_data(&try_jid).await.unwrap();
    let row = store.rollout("r1").await.unwrap().unwrap();
    assert!(row.held && !row.check_json.unwrap().contains("PLANTED"));
    assert_eq!(store.rollout_secrets("r1").await.unwrap().unwrap().check, Some(check));
    for of_check in [false, true] {
        assert_eq!(store.is_rollout_data_deleted("r1", of_check).await.unwrap(), of_check);
    }
}

async fn only_one_retry_gets_a_minion(store: Store) {
    let mut minions = planned(&[("a", 1), ("a", 1), ("b", 1)]);
    minions[1].fingerprint = "5a:01".into();
    store.add_rollout(&rollout_row("r1"), None, &minions, None).await.unwrap();
    let retry = async |id: &str, minions: &[PlannedMinion]| {
        let row = RolloutRow { retry_of: Some("r1".into()), ..rollout_row(id) };
        store.add_rollout(&row, None, minions, None).await.unwrap()
    };
    let added = join_all(["r2", "r3", "r4"].map(|id| retry(id, &minions[1..]))).await;
    assert_eq!(added.iter().filter(|is_added| **is_added).count(), 1);
    assert!(!retry("r5", &minions[..2]).await);
    assert!(retry("r6", &minions[..1]).await);
    assert_eq!(store.retries_of(&["r1"]).await.unwrap().len(), 2);
}

async fn a_batch_that_is_undone_leaves_no_trace(store: Store) {
    add_rollout(&store).await;
    let first = store.next_job("r1").await.unwrap().unwrap();
    let lease = begin_batch(&store.clone().for_master(MasterName::new("east")), "1").await;
    assert_eq!(store.rollouts_with_work().await.unwrap()[0].master.as_deref(), Some("east"));
    store.undo_batch(&lease, "1", &first).await.unwrap();
    assert_eq!(store.rollout("r1").await.unwrap().unwrap().batch, 0);
    assert_eq!(store.unsent_minions("r1", Some(&first)).await.unwrap().len(), 1);
    assert_eq!(store.last_rollout_job("r1", false).await.unwrap(), None);
}

/// What 0.1.0 stored becomes batches and a plan in SQL, which PostgreSQL must take too.
#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn an_earlier_versions_rollout_gets_its_batches_on_postgres() {
    use secrecy::ExposeSecret;

    let url = new_database().await;
    let mut connection = PgConnection::connect(url.expose_secret()).await.unwrap();
    database::for_postgres(&database::MIGRATIONS)
        .run_direct(Some(16), &mut connection, false)
        .await
        .unwrap();
    let rows = "INSERT INTO rollouts (id, owner_eauth, owner_name, groups_json, call_json, batch_size, batch_wait,
            max_failures, state, next_batch_at, lease_until, created_at, home)
        VALUES ('r1', 'pam', 'ann', '[]', '{}', 2, 0, 0, 'running', 0, 0, 0, 'master:4506');
        INSERT INTO rollout_minions (rollout, minion, jid, outcome)
        VALUES ('r1', 'B', '1', 'succeeded'), ('r1', 'a', '1', 'failed'), ('r1', 'c', NULL, NULL)";
    sqlx::raw_sql(rows).execute(&mut connection).await.unwrap();
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Some(&url)).await.unwrap();
    let row = store.rollout("r1").await.unwrap().unwrap();
    assert_eq!((row.batch, row.plan.planned[0].batches, row.plan.planned[0].minions), (1, 2, 3));
    assert_eq!(tally(&store).await.next_batch, Some((2, 1)));
    assert_eq!(store.failed_rollout_minions("r1").await.unwrap(), ["a"]);
}
