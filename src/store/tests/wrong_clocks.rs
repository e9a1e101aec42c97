//! What sweeps keep and remove under clocks that jump, or are wrong from the start.

use super::*;
use crate::store::clock::{Span, Watch};
use crate::store::clock_spans::MOST_SPANS;

on_both! {
    a_jump_removes_nothing_and_stops_no_sweep,
    many_small_jumps_remove_nothing,
    a_start_under_a_wrong_clock_removes_nothing,
    a_store_of_the_first_release_may_first_meet_a_wrong_clock,
    a_restored_backup_keeps_its_ages,
    records_of_a_wrong_clock_are_kept_for_their_true_time,
    gateways_count_each_second_once_whatever_their_clocks,
    downtime_does_not_count_and_a_restart_on_one_host_does,
    the_spans_stay_few,
    a_save_keeps_the_dates_that_were_joined_into_its_span,
    a_cap_takes_the_oldest_after_the_clock_is_set_back,
    a_cap_takes_imported_jobs_by_their_jids,
    a_floor_that_is_dated_ahead_bars_no_job,
    a_revocation_that_is_dated_ahead_bars_only_what_came_before,
}

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
const YEAR: f64 = 365.0 * DAY;
/// Long before any run of this test, so that the real clock is a wrong one too.
const START: f64 = 1.5e9;

/// Each table that is swept by age, and for how long it keeps what `plant` adds.
const KEPT: [(&str, f64); 11] = [
    ("sign_ons", HOUR),
    ("signing_keys", HOUR),
    ("sessions", 12.0 * HOUR),
    ("revoked_salt_tokens", 12.0 * HOUR),
    ("idempotency_keys", 7.0 * DAY),
    ("jobs", 30.0 * DAY),
    ("job_owners", 30.0 * DAY),
    ("rollouts", 30.0 * DAY),
    ("syndic_minions", 30.0 * DAY),
    ("api_keys", 120.0 * DAY),
    ("audit", YEAR),
];

/// One run of a gateway, with a clock that the test moves.
struct Run {
    store: Store,
    watch: Watch,
    time: f64,
    uptime: f64,
}

impl Run {
    /// On a store that no gateway with spans has opened.
    async fn first(store: &Store, time: f64) -> Self {
        sql("DELETE FROM clock_spans").run(&store.database).await.unwrap();
        Self::start(store, time).await
    }

    async fn start(store: &Store, time: f64) -> Self {
        let mut run = Self { store: store.clone(), watch: Watch::default(), time, uptime: 0.0 };
        run.pass(0.0).await;
        run
    }

    fn jump(&mut self, seconds: f64) {
        self.time += seconds;
        assert_eq!(self.watch.see(self.time, self.uptime), Some(seconds));
    }

    /// Lets time pass, and sweeps.
    async fn pass(&mut self, seconds: f64) -> Ages {
        (self.time, self.uptime) = (self.time + seconds, self.uptime + seconds);
        assert_eq!(self.watch.see(self.time, self.uptime), None);
        let ages = self.store.save_spans(|| self.watch.spans()).await.unwrap();
        let config = crate::config::tests::config_with(&serde_json::json!({}));
        self.store.sweep(&config.own, &ages).await.unwrap();
        self.store.sweep_history(config.own.history, &ages).await.unwrap();
        ages
    }

    /// Passes to just before and just after each table's time, with `passed` seconds gone already.
    async fn expect_each_to_go_on_time(&mut self, mut passed: f64) {
        let mut times = Vec::from(KEPT.map(|(_, kept)| kept));
        times.dedup();
        for age in times.into_iter().flat_map(|kept| [kept - 5.0, kept + 5.0]) {
            if age > passed {
                self.pass(age - std::mem::replace(&mut passed, age)).await;
                expect_age(&self.store, age).await;
            }
        }
    }
}

/// Adds a row to each table, dated `time`.
async fn plant(store: &Store, time: f64) {
    let (jid, hours_12, days_90) =
        (Jid::at(timestamp(time)), time + 12.0 * HOUR, time + 90.0 * DAY);
    for row in [
        format!("sign_ons VALUES ('sso', 'bob', NULL, NULL, {time}, {time}, {time}, FALSE, 0)"),
        format!("signing_keys VALUES ('former', '', {time} - 1), ('newest', '', {time})"),
        format!(
            "sessions VALUES ('s', 'pam', 'ann', '[]', NULL, NULL, {time}, {hours_12}, 'newest', NULL, '', FALSE, NULL)"
        ),
        format!("revoked_salt_tokens VALUES ('t', {hours_12}, {time})"),
        format!("idempotency_keys VALUES ('pam', 'ann', 'k', '', NULL, {time})"),
        format!("job_owners (jid, eauth, name, created_at) VALUES ('{jid}', 'pam', 'ann', {time})"),
        format!("syndic_minions VALUES ('m', 's', {time})"),
    ] {
        sql(format!("INSERT INTO {row}")).run(&store.database).await.unwrap();
    }
    store.save_job(&job(jid.as_str(), "a.b"), true, &[]).await.unwrap();
    add_rollout(store).await;
    for change in [
        "UPDATE jobs SET recorded_at = $1",
        "UPDATE rollouts SET state = 'done', created_at = $1, next_batch_at = $1",
    ] {
        sql(change).bind(time).run(&store.database).await.unwrap();
    }
    let key = ApiKeyRow { created_at: time, expires_at: days_90, ..api_key("k", None) };
    store.add_api_key(&key).await.unwrap();
    let record = AuditRow { at: time, ..audit_row(jid.as_str(), RetentionClass::Lasting) };
    store.add_audit_rows(&[record]).await.unwrap();
}

async fn tables_left(store: &Store) -> Vec<&'static str> {
    let mut left = Vec::new();
    for (table, _) in KEPT {
        let count = sql(format!("SELECT count(*) FROM {table}")).value::<i64>(&store.database);
        // The newest signing key always stays.
        if count.await.unwrap() > Some(i64::from(table == "signing_keys")) {
            left.push(table);
        }
    }
    left
}

async fn expect_age(store: &Store, age: f64) {
    let young = KEPT.iter().filter(|(_, kept)| *kept > age).map(|(table, _)| *table);
    assert_eq!(tables_left(store).await, young.collect::<Vec<_>>(), "after {age} s");
}

async fn a_jump_removes_nothing_and_stops_no_sweep(store: Store) {
    let mut run = Run::first(&store, START).await;
    plant(&store, START).await;
    for jump in [2.0 * YEAR, -2.0 * YEAR, -START, START, 2.0 * YEAR] {
        run.jump(jump);
        run.pass(35.0).await;
        expect_age(&store, 0.0).await;
    }
    assert_eq!(store.history_floor().await.unwrap().jid, "");
    run.expect_each_to_go_on_time(5.0 * 35.0).await;
}

async fn many_small_jumps_remove_nothing(store: Store) {
    let mut run = Run::first(&store, START).await;
    plant(&store, START).await;
    for _ in 0..70 {
        run.jump(55.0);
        run.pass(1.0).await;
    }
    run.expect_each_to_go_on_time(70.0).await;
}

async fn a_start_under_a_wrong_clock_removes_nothing(store: Store) {
    Run::first(&store, START).await;
    plant(&store, START).await;
    for error in [2.0 * YEAR, 2.0 * YEAR, -YEAR, 3.0 * YEAR] {
        let ages = Run::start(&store, START + error).await.pass(0.0).await;
        assert!(ages.disagreement.is_some());
        expect_age(&store, 0.0).await;
    }
    Run::start(&store, START).await.expect_each_to_go_on_time(0.0).await;
}

async fn a_store_of_the_first_release_may_first_meet_a_wrong_clock(store: Store) {
    plant(&store, START).await;
    let ahead = Jid::at(timestamp(START + 5.0 * YEAR));
    let record =
        AuditRow { at: START + 5.0 * YEAR, ..audit_row(ahead.as_str(), RetentionClass::Lasting) };
    store.add_audit_rows(&[record]).await.unwrap();
    let mut run = Run::first(&store, START + 2.0 * YEAR).await;
    let ages = run.pass(0.0).await;
    assert_eq!(ages.disagreement, Some(2.0 * YEAR));
    assert!(!ages.is_older(START + DAY, DAY), "an event after the last record");
    sql("DELETE FROM audit WHERE id = $1").bind(ahead.as_str()).run(&store.database).await.unwrap();
    run.expect_each_to_go_on_time(0.0).await;
}

async fn a_restored_backup_keeps_its_ages(store: Store) {
    for has_spans in [true, false] {
        let folder = TempDir::new().unwrap();
        let source = Store::open(folder.path(), None).await.unwrap();
        Run::first(&source, START).await;
        plant(&source, START).await;
        if !has_spans {
            sql("DELETE FROM clock_spans").run(&source.database).await.unwrap();
        }
        source.back_up(&folder.path().join("backup"), JobData::Included).await.unwrap();
        let mut run = Run::first(&store, START + 2.0 * YEAR).await;
        store.restore(&folder.path().join("backup"), true).await.unwrap();
        run.pass(200.0 * DAY).await;
        assert_eq!(tables_left(&store).await, ["audit"]);
        run.pass(200.0 * DAY).await;
        assert_eq!(tables_left(&store).await, [""; 0]);
    }
}

async fn records_of_a_wrong_clock_are_kept_for_their_true_time(store: Store) {
    // The second is within the dates that the right clock has shown.
    for error in [-20.0 * YEAR, -2.0 * YEAR, 30.0 * DAY] {
        let mut run = Run::first(&store, START - 3.0 * YEAR).await;
        run.pass(3.0 * YEAR).await;
        run.jump(error);
        plant(&store, run.time).await;
        run.jump(-error);
        if error < 0.0 {
            run.expect_each_to_go_on_time(0.0).await;
        } else {
            run.pass(8.0 * DAY).await;
            let left = tables_left(&store).await;
            assert!(left.contains(&"sessions"), "it is valid by today's clock");
            assert!(!left.contains(&"idempotency_keys"));
        }
        sql("DELETE FROM signing_keys").run(&store.database).await.unwrap();
    }
}

async fn gateways_count_each_second_once_whatever_their_clocks(store: Store) {
    let mut runs = [
        Run::first(&store, START).await,
        Run::start(&store, START + 2.0 * YEAR).await,
        Run::start(&store, START - 2.0 * YEAR).await,
    ];
    plant(&store, runs[2].time).await;
    for days in [10.0, 20.0, 30.0, 40.0] {
        let passing = runs.iter_mut().map(|run| run.pass(10.0 * DAY - 1.0));
        futures_util::future::join_all(passing).await;
        expect_age(&store, days * DAY - 1.0).await;
    }
    assert_eq!(runs[1].pass(30.0).await.disagreement, Some(4.0 * YEAR));
}

async fn downtime_does_not_count_and_a_restart_on_one_host_does(store: Store) {
    Run::first(&store, START).await;
    plant(&store, START).await;
    assert_eq!(Run::start(&store, START + 60.0).await.pass(0.0).await.disagreement, None);
    let counted = if store.is_shared() { 0.0 } else { 60.0 };
    Run::start(&store, START + 2.0 * YEAR).await.expect_each_to_go_on_time(counted).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn commands_from_a_host_that_is_ahead_age_nothing() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Some(&new_database().await)).await.unwrap();
    Run::first(&store, START).await;
    plant(&store, START).await;
    let mut gateway = Run::start(&store, START + DAY).await;
    for _ in 0..10 {
        Run::start(&store, gateway.time + 100.0).await;
        for _ in 0..10 {
            gateway.pass(30.0).await;
        }
    }
    gateway.expect_each_to_go_on_time(3000.0).await;
}

async fn a_save_keeps_the_dates_that_were_joined_into_its_span(store: Store) {
    let mut live = Run::first(&store, START).await;
    // The closest two are joined: the live one's, and this, which began a day earlier.
    let earlier = Span::new(START - DAY, START - HOUR, START + 1.0);
    let far = (1..=MOST_SPANS).map(|years| START + years as f64 * YEAR);
    for span in [earlier].into_iter().chain(far.map(|time| Span::new(time, time, time))) {
        store.save_spans(|| vec![span]).await.unwrap();
    }
    let ages = live.pass(10.0).await;
    assert!(ages.spans.iter().any(|span| span.first_at == START - DAY));
}

async fn a_cap_takes_the_oldest_after_the_clock_is_set_back(store: Store) {
    // The first step leads back into dates that the clock has shown.
    for step in [8.5 * HOUR, 2.0 * YEAR] {
        let mut run = Run::first(&store, START).await;
        let mut made = Vec::new();
        for jump in [None, None, None, Some(-step), None] {
            run.pass(2.0 * HOUR).await;
            if let Some(seconds) = jump {
                run.jump(seconds);
            }
            let id = Jid::at(timestamp(run.time)).to_string();
            store.save_job(&job(&id, "a.b"), true, &[]).await.unwrap();
            let date = sql("UPDATE jobs SET recorded_at = $1, bytes = 1000 WHERE jid = $2");
            date.bind(run.time).bind(&id).run(&store.database).await.unwrap();
            let record = AuditRow { at: run.time, ..audit_row(&id, RetentionClass::Reads) };
            store.add_audit_rows(&[record]).await.unwrap();
            made.push(id);
        }
        let ages = run.pass(1.0).await;
        for most in [2, 1, 0] {
            let cap = Retention { age: Duration::MAX, bytes: u64::from(most) * 1000 };
            store.sweep_history(cap, &ages).await.unwrap();
            store.sweep_audit(&Dates(Vec::new()), most, &ages).await.unwrap();
            for select in ["SELECT jid FROM jobs ORDER BY jid", "SELECT id FROM audit ORDER BY id"]
            {
                let left: Vec<String> = sql(select).column(&store.database).await.unwrap();
                assert_eq!(left, made[made.len() - most as usize..], "{select}, {step} s back");
            }
        }
    }
}

async fn a_cap_takes_imported_jobs_by_their_jids(store: Store) {
    for jid in ["13", "12", "11"] {
        store.save_job(&job(jid, "a.b"), true, &[]).await.unwrap();
    }
    sql("UPDATE jobs SET bytes = 1000").run(&store.database).await.unwrap();
    let cap = Retention { age: Duration::MAX, bytes: 2000 };
    store.sweep_history(cap, &store.save_clock().await.unwrap()).await.unwrap();
    assert_eq!(jids(&store, JobFilter::default()).await, ["13", "12"]);
}

async fn the_spans_stay_few(store: Store) {
    Run::first(&store, START).await;
    plant(&store, START).await;
    for day in 1..60 {
        Run::start(&store, START + f64::from(day) * DAY).await;
    }
    let mut run = Run::start(&store, START + YEAR).await;
    assert_eq!(run.pass(0.0).await.spans.len(), MOST_SPANS + 1);
    run.expect_each_to_go_on_time(0.0).await;
}

async fn a_floor_that_is_dated_ahead_bars_no_job(store: Store) {
    let full = Retention { age: Duration::MAX, bytes: 0 };
    for (made, swept, floor) in [(now() + YEAR, now() + 2.0 * YEAR, false), (START, now(), true)] {
        let jid = Jid::at(timestamp(made));
        store.save_job(&job(jid.as_str(), "a.b"), true, &[]).await.unwrap();
        store.sweep_history(full, &at_time(swept)).await.unwrap();
        assert_eq!(store.history_floor().await.unwrap().jid, if floor { jid.as_str() } else { "" });
    }
}

async fn a_revocation_that_is_dated_ahead_bars_only_what_came_before(store: Store) {
    let mut run = Run::first(&store, now().round() - DAY).await;
    let before = run.pass(HOUR).await.time;
    run.jump(2.0 * YEAR);
    let (meanwhile, revoked_at) = (run.time, run.pass(HOUR).await.time);
    run.jump(-2.0 * YEAR);
    let after = run.pass(HOUR).await.time;
    let unknown = [0.0, before + HOUR / 2.0, after + YEAR];
    for since in [before, meanwhile].into_iter().chain(unknown) {
        assert!(store.is_barred_by(revoked_at, since).await.unwrap(), "{since}");
    }
    assert!(!store.is_barred_by(revoked_at, after).await.unwrap());
    assert!(store.is_barred_by(after, meanwhile).await.unwrap(), "a token that is dated ahead");
}

#[tokio::test]
async fn the_journals_age_as_the_store_does() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), None).await.unwrap();
    let (held, spare) = (store.open_journal().await.unwrap(), store.open_journal().await.unwrap());
    spare.close().await;
    drop(spare);
    let (tag, json) = ("a".into(), "{}".into());
    let event = EventRow {
        at: now(),
        number: 1,
        tag,
        jid: None,
        owner_eauth: None,
        owner_name: None,
        json,
    };
    held.append(&[event]).await.unwrap();
    let day = Retention { age: Duration::from_secs_f64(DAY), bytes: u64::MAX };
    let mut run = Run::start(&store, now().round() + 2.0 * YEAR).await;
    for are_kept in [true, false] {
        let ages = run.pass(0.6 * DAY).await;
        held.sweep(day, &ages).await.unwrap();
        store.sweep_spare_journals(day.age, &ages).unwrap();
        assert_eq!(held.read(0, 9, None).await.unwrap().0.len(), usize::from(are_kept));
        assert_eq!(folder.path().join("journal-2.db").exists(), are_kept);
        assert!(folder.path().join("journal-1.db").exists());
    }
}
