//! The outbox, on both databases.

use futures_util::future::join_all;
use serde_json::json;
use strum::VariantArray;

use super::*;
use crate::model::{Notice, NoticeKind, NoticeTopic, Source};
use crate::testing::fleet::reads_of;

on_both! {
    a_failure_is_news_once_until_its_call_succeeds,
    each_schedule_of_each_minion_is_a_call_of_its_own,
    a_further_minion_is_news_and_runs_count_in_any_order,
    only_an_unscheduled_call_is_news_again_after_a_pause,
    of_many_gateways_one_tells_gathers_and_sends,
    a_full_queue_drops_its_oldest_and_counts_them,
    a_master_that_joins_a_shared_store_counts_from_then,
    a_destination_that_no_gateway_has_goes_with_its_notices,
    #[ignore = "moves to PostgreSQL, which scripts/test starts"]
    the_outbox_moves_to_postgres_and_stays_out_of_backups,
}

const START: f64 = 1_700_000_000.0;

fn ops() -> Subscriber {
    Subscriber { name: "ops".into(), kinds: NoticeKind::VARIANTS.into(), since: START }
}

fn jid_at(minutes: i32) -> String {
    Jid::at(timestamp(START + f64::from(minutes) * 60.0)).to_string()
}

fn run_at(minutes: i32) -> JobRow {
    job(&jid_at(minutes), "a.b")
}

fn scheduled(minutes: i32, name: &str) -> JobRow {
    let call_json = json!({"fun": "a.b", "schedule": name}).to_string();
    JobRow { scheduled: true, source: Source::Schedule, call_json, ..run_at(minutes) }
}

async fn save(store: &Store, job: JobRow, minion: &str, outcome: &str) {
    store.save_job(&job, true, &[result(minion, outcome)]).await.unwrap();
}

async fn queue(store: &Store) -> QueueRow {
    let [queue] = store.notice_queues().await.unwrap().try_into().unwrap();
    queue
}

async fn subjects(store: &Store) -> Vec<String> {
    let select = sql("SELECT subject FROM notices ORDER BY position");
    select.column(&store.database).await.unwrap()
}

async fn a_failure_is_news_once_until_its_call_succeeds(store: Store) {
    save(&store, run_at(1), "a", "failed").await;
    let without_destination = reads_of(save(&store, run_at(2), "a", "failed")).await.1;
    store.set_subscribers(vec![ops()]);
    // From before the destination was configured.
    let old = reads_of(save(&store, run_at(-1), "a", "failed")).await.1;
    assert_eq!(old, without_destination);
    save(&store, JobRow { done: false, ..run_at(3) }, "a", "failed").await;
    assert_eq!(subjects(&store).await, [""; 0]);

    save(&store, run_at(3), "b", "offline").await;
    // Done a second time, after a late return.
    save(&store, JobRow { done: false, ..run_at(3) }, "b", "running").await;
    save(&store, run_at(3), "b", "succeeded").await;
    save(&store, run_at(5), "a", "failed").await;
    save(&store, run_at(6), "a", "lost").await;
    assert_eq!(subjects(&store).await, [jid_at(3)]);

    save(&store, run_at(7), "a", "succeeded").await;
    save(&store, run_at(6), "b", "failed").await;
    save(&store, run_at(8), "a", "failed").await;
    let call_json = json!({"fun": "a.b", "arg": ["other"]}).to_string();
    save(&store, JobRow { call_json, ..run_at(9) }, "a", "failed").await;
    save(&store, JobRow { source: Source::Api, ..run_at(10) }, "a", "failed").await;
    assert_eq!(subjects(&store).await, [3, 8, 9, 10].map(jid_at));
    assert_eq!(store.failed_minions(&jid_at(3)).await.unwrap(), ["a"]);
}

async fn a_further_minion_is_news_and_runs_count_in_any_order(store: Store) {
    store.set_subscribers(vec![ops()]);
    for (minutes, minion, outcome, news) in [
        (1, "a", "failed", Some(1)),
        (2, "b", "failed", Some(2)),
        (3, "a", "failed", None),
        (5, "a", "failed", None),
        (4, "a", "succeeded", Some(5)),
        (7, "a", "succeeded", None),
        (6, "a", "failed", Some(6)),
        (8, "a", "failed", Some(8)),
        (9, "a", "failed", None),
    ] {
        let before = subjects(&store).await.len();
        save(&store, run_at(minutes), minion, outcome).await;
        assert_eq!(subjects(&store).await[before..], *news.map(jid_at).as_slice(), "{minutes}");
    }
    store.delete_job_data(&jid_at(9)).await.unwrap();
    let digests = sql("SELECT call_sha256 FROM call_runs").column::<String>(&store.database);
    assert_eq!(digests.await.unwrap(), [""; 0]);
}

async fn each_schedule_of_each_minion_is_a_call_of_its_own(store: Store) {
    store.set_subscribers(vec![ops()]);
    for (minutes, name, minion, outcome) in [
        (1, "x", "a", "failed"),
        (2, "x", "b", "succeeded"),
        (3, "y", "a", "succeeded"),
        (4, "x", "a", "failed"),
        (5, "x", "b", "failed"),
        (6, "y", "a", "failed"),
    ] {
        save(&store, scheduled(minutes, name), minion, outcome).await;
    }
    assert_eq!(subjects(&store).await, [1, 5, 6].map(jid_at));
}

async fn only_an_unscheduled_call_is_news_again_after_a_pause(store: Store) {
    store.set_subscribers(vec![ops()]);
    for minutes in [0, 1440, 2880, 10_000] {
        save(&store, run_at(minutes), "a", "failed").await;
        save(&store, scheduled(minutes + 1, "x"), "a", "failed").await;
    }
    store.sweep_call_runs(&at_time(now() + 86_400.0)).await.unwrap();
    save(&store, scheduled(20_000, "x"), "a", "failed").await;
    assert_eq!(subjects(&store).await, [0, 1, 10_000].map(jid_at));

    // A run that a wrong clock has dated does not silence those that follow.
    let ahead = 60_000_000;
    save(&store, scheduled(ahead, "y"), "a", "failed").await;
    for (minutes, outcome) in [(2, "failed"), (3, "succeeded"), (4, "failed")] {
        save(&store, scheduled(minutes, "y"), "a", outcome).await;
    }
    assert_eq!(subjects(&store).await[3..], [ahead, 2, 4].map(jid_at));

    store.sweep_call_runs(&at_time(now() + 40.0 * 86_400.0)).await.unwrap();
    save(&store, scheduled(30_000, "x"), "a", "failed").await;
    assert_eq!(subjects(&store).await[6..], [jid_at(30_000)]);
}

async fn of_many_gateways_one_tells_gathers_and_sends(store: Store) {
    store.set_subscribers(vec![ops()]);
    join_all((0..4).map(|_| save(&store, run_at(1), "a", "failed"))).await;
    let seen = queue(&store).await;
    let notices = store.notices_of_round(&seen).await.unwrap();
    assert_eq!((notices.len(), seen.waiting), (1, 1));
    assert_eq!(notices[0].notice.source, Some(Source::Cli));

    let gather = async |number: usize| {
        let message = Message { id: number.to_string(), body: "{}".into(), notices: 1, dropped: 0 };
        let taken = vec![notices[0].position];
        let gathered = Gathered { taken, dropped: 0, message: Some(message), round_end: None };
        store.save_gathered(&seen, &gathered).await.unwrap();
    };
    join_all((0..4).map(&gather)).await;
    let unsent = queue(&store).await;
    assert_eq!((unsent.rounds, unsent.waiting), (1, 0));

    let attempts = join_all((0..4).map(|_| store.begin_attempt(&unsent))).await;
    let mut attempts: Vec<_> = attempts.into_iter().flat_map(Result::unwrap).collect();
    let first = attempts.pop().unwrap();
    assert!(attempts.is_empty());
    // Its lease has lapsed, so its failure frees the message for nobody.
    let second = store.begin_attempt(&queue(&store).await).await.unwrap().unwrap();
    store.note_undelivered(&first, "late").await.unwrap();
    assert!(queue(&store).await.sending);
    store.note_undelivered(&second, "why").await.unwrap();
    assert_eq!(queue(&store).await.failure.unwrap(), "why");
    store.note_delivered(&first).await.unwrap();
    gather(9).await;
    assert_eq!(queue(&store).await.message_id, None);

    join_all((0..4).map(|_| store.save_pending_keys(&["k"], &[]))).await;
    add_rollout(&store).await;
    let from = [RolloutState::Running, RolloutState::Paused];
    join_all((0..4).map(|_| store.set_rollout_state("r1", from, from[1], None))).await;
    let mut told = subjects(&store).await;
    told.sort();
    assert_eq!(told, ["k", "r1"]);
    assert_eq!(store.pending_keys().await.unwrap(), ["k"]);
    assert_eq!(store.failed_rollout_minions("r1").await.unwrap(), [""; 0]);
}

async fn a_full_queue_drops_its_oldest_and_counts_them(store: Store) {
    store.set_subscribers(vec![ops()]);
    let most = outbox::capacity(NoticeTopic::Rollout);
    let notice =
        |number| Notice::new(NoticeKind::RolloutHalted, &format!("{number} {}", "é".repeat(500)));
    let notices: Vec<_> = (0..most + 7).map(notice).collect();
    for part in notices.chunks(600) {
        store.add_test_notices(part).await;
    }
    let (queue, subjects) = (queue(&store).await, subjects(&store).await);
    assert_eq!((queue.waiting, queue.dropped, subjects.len() as i64), (most, 7, most));
    assert!(subjects[0].starts_with("7 ") && subjects.iter().all(|text| text.len() <= 255));
}

async fn a_master_that_joins_a_shared_store_counts_from_then(store: Store) {
    let [first, second] = ["a", "b"].map(|id| store.clone().for_master(MasterName::new(id)));
    assert_eq!(first.register_master(1.0).await.unwrap(), 1.0);
    assert_eq!(first.register_master(2.0).await.unwrap(), 1.0);
    let expected = if store.is_shared() { 3.0 } else { 1.0 };
    assert_eq!(second.register_master(3.0).await.unwrap(), expected);
}

async fn a_destination_that_no_gateway_has_goes_with_its_notices(store: Store) {
    for (is_removed, too_soon, late_enough) in [(false, 80_000.0, 90_000.0), (true, 10.0, 40.0)] {
        store.register_destination(&ops()).await.unwrap();
        store.set_subscribers(vec![ops()]);
        store.add_test_notices(&[Notice::new(NoticeKind::MinionStale, "a")]).await;
        store.set_subscribers(Vec::new());
        if is_removed {
            store.remove_destination("ops").await.unwrap();
        }
        store.sweep_destinations(&at_time(now() + too_soon)).await.unwrap();
        assert_eq!(store.destinations().await.unwrap()[0].subscriber, ops());
        assert_eq!(subjects(&store).await, ["a"]);
        store.sweep_destinations(&at_time(now() + late_enough)).await.unwrap();
        assert!(
            subjects(&store).await.is_empty() && store.notice_queues().await.unwrap().is_empty()
        );
    }
}

async fn the_outbox_moves_to_postgres_and_stays_out_of_backups(store: Store) {
    store.set_subscribers(vec![ops()]);
    store.save_pending_keys(&["a", "b", "c"], &[]).await.unwrap();
    let folder = TempDir::new().unwrap();
    store.back_up(&folder.path().join(FILE), JobData::Included).await.unwrap();
    assert_eq!(subjects(&Store::open(folder.path(), None).await.unwrap()).await, [""; 0]);
    if !store.is_shared() {
        let shared = Store::open(&store.dir, Some(&new_database().await)).await.unwrap();
        let shared = shared.for_master(MasterName::new("salt"));
        shared.set_subscribers(vec![ops()]);
        shared.save_pending_keys(&["a"], &[]).await.unwrap();
        shared.import_local().await.unwrap();
        shared.save_pending_keys(&["d"], &["a"]).await.unwrap();
        assert_eq!(subjects(&shared).await, ["a", "b", "c", "d"]);
        assert_eq!(queue(&shared).await.waiting, 4);
        assert_eq!(shared.pending_keys().await.unwrap().len(), 3);
    }
}
