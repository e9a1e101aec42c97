//! Each test runs on SQLite, and on the PostgreSQL that `scripts/test` starts.
//! Those that need PostgreSQL are ignored in a plain `cargo test`, and fail without a server.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::ages::Dates;
use super::sql::sql;
use super::*;
use crate::config::Retention;
use crate::model::{
    CallSpec, Counts, Identity, Jid, JobKind, Outcome, RetentionClass, RolloutState,
};

async fn new_database() -> SecretString {
    let server = std::env::var("SALTGATE_TEST_POSTGRES").expect("scripts/test starts PostgreSQL");
    let name = format!("test{:x}", rand::random::<u64>());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::query(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut connection)
        .await
        .unwrap();
    format!("{}/{name}", server.rsplit_once('/').unwrap().0).into()
}

macro_rules! on_both {
    ($($(#[$on_sqlite:meta])* $test:ident,)*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            $(#[$on_sqlite])*
            async fn sqlite() {
                let folder = TempDir::new().unwrap();
                $test(Store::open(folder.path(), None).await.unwrap()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL, which scripts/test starts"]
            async fn postgres() {
                let folder = TempDir::new().unwrap();
                $test(Store::open(folder.path(), Some(&new_database().await)).await.unwrap()).await;
            }
        }
    )*};
}

mod job_parts;
mod listings;
mod masters;
mod notices;
mod returns;
mod rollouts;
mod sources;
mod status;
mod wrong_clocks;

on_both! {
    a_return_is_stored_once_and_never_replaced,
    a_result_replaces_what_its_precedence_lets_it,
    a_cancel_is_in_force_until_it_is_met_or_expires,
    jobs_are_found_by_each_filter,
    history_is_cut_to_size_from_its_old_end,
    jobs_are_found_by_a_glob,
    one_of_many_takes_a_jid_or_an_idempotency_key,
    only_a_key_that_has_sent_nothing_is_taken_over,
    a_former_lease_changes_nothing,
    unfinished_rollouts_are_counted_by_owner,
    sessions_end_and_keep_their_signing_key,
    a_key_is_revoked_with_its_maker,
    a_revoked_user_keeps_nothing,
    a_user_is_revoked_under_every_spelling,
    one_of_many_asks_a_provider_and_a_login_outranks_its_answer,
    a_flood_of_reads_pushes_out_no_change,
    a_search_of_the_audit_trail_misses_nothing_between_its_windows,
    a_delivery_is_claimed_once_and_for_one_tag,
    #[ignore = "restores into PostgreSQL, which scripts/test starts"]
    a_backup_holds_every_table,
    deleted_data_leaves_no_trace_and_does_not_come_back,
    a_rollout_keeps_its_secrets_until_it_ends,
    an_unknown_stored_name_is_an_error,
    a_row_keeps_the_master_that_added_it_in_a_backup_too,
}

/// For a sweep that knows no clock but its own.
fn at_time(time: f64) -> Ages {
    Ages { time, ..Ages::default() }
}

fn ann() -> Identity {
    Identity { eauth: "pam".into(), name: "ann".into() }
}

fn anns_key() -> crate::model::Owner {
    crate::model::Owner { identity: ann(), api_key: Some("k".into()) }
}

fn job(jid: &str, function: &str) -> JobRow {
    JobRow {
        has_parts: false,
        jid: jid.into(),
        kind: JobKind::Minion,
        function: function.into(),
        call_json: "{}".into(),
        user_name: "ann".into(),
        owner_eauth: None,
        owner_name: None,
        owner_api_key: None,
        done: true,
        confirmed: true,
        warnings_json: "[]".into(),
        data_deleted: false,
        scheduled: false,
        source: crate::model::Source::Cli,
        rollout: None,
        is_check: false,
        parent: None,
        parent_step: None,
        parent_guessed: false,
        master: None,
        dry_run: false,
    }
}

fn result(minion: &str, outcome: &str) -> ResultRow {
    ResultRow {
        master: None,
        minion: minion.into(),
        outcome: outcome.parse().unwrap(),
        reason: None,
        retcode: Some(1 << 40),
        pid: None,
        truncated: false,
        return_json: Some("1".into()),
        states: None,
        thinned: false,
        reports: Vec::new(),
        precedence: Precedence::Normal,
    }
}

/// A JSON string that takes about this many bytes once it is compressed.
fn noise(bytes: usize) -> String {
    format!("\"{}\"", hex::encode((0..bytes).map(|_| rand::random()).collect::<Vec<u8>>()))
}

fn session(id: &str, signing_key: String) -> SessionRow {
    SessionRow {
        id: id.into(),
        eauth: "pam".into(),
        name: "ann".into(),
        groups_json: r#"["new"]"#.into(),
        rules_json: None,
        salt_token: None,
        rules_master: None,
        started_at: now(),
        expires_at: now() + 600.0,
        signing_key,
        api_key: None,
        address: "192.0.2.1".into(),
    }
}

fn api_key(id: &str, parent: Option<&str>) -> ApiKeyRow {
    ApiKeyRow {
        id: id.into(),
        sha256: digest(id),
        name: id.into(),
        owner_eauth: "pam".into(),
        owner_name: "ann".into(),
        groups_json: "[]".into(),
        limits_json: "[]".into(),
        parent: parent.map(String::from),
        created_at: now(),
        expires_at: now() + 600.0,
        last_used_at: None,
        owner_had_password: true,
    }
}

fn audit_row(id: &str, retention: RetentionClass) -> AuditRow {
    let keys = AuditKeys {
        action: Some("call".into()),
        verdict: Some("allowed".into()),
        ..AuditKeys::default()
    };
    AuditRow { id: id.into(), at: now(), retention, keys, function: None, json: "{}".into() }
}

async fn add_rollout(store: &Store) {
    add_rollout_on(store, &[("a", 1), ("b", 2)]).await;
}

fn rollout_row(id: &str) -> RolloutRow {
    RolloutRow {
        id: id.into(),
        owner_eauth: "pam".into(),
        owner_name: "ann".into(),
        groups_json: "[]".into(),
        call_json: "{}".into(),
        batch_size: 1,
        created_at: now(),
        home: "master".into(),
        ..RolloutRow::default()
    }
}

/// Each minion has its id and its batch.
fn planned(minions: &[(&str, i64)]) -> Vec<PlannedMinion> {
    let one = |&(id, batch): &(&str, i64)| PlannedMinion {
        minion: id.into(),
        batch,
        ..PlannedMinion::default()
    };
    minions.iter().map(one).collect()
}

async fn add_rollout_on(store: &Store, minions: &[(&str, i64)]) {
    let row = rollout_row("r1");
    let calls = row.calls().unwrap();
    assert!(store.add_rollout(&row, Some(&calls), &planned(minions), None).await.unwrap());
}

/// Takes the lease of `r1`, and begins its next job.
async fn begin_batch(store: &Store, jid: &str) -> Lease {
    let work = store.rollouts_with_work().await.unwrap().remove(0);
    let lease = store.lease(&work, Duration::from_secs(60)).await.unwrap().unwrap();
    let next = store.next_job("r1").await.unwrap().unwrap();
    assert!(store.begin_batch(&lease, jid, &next).await.unwrap());
    lease
}

async fn unfinished_rollouts_are_counted_by_owner(store: Store) {
    add_rollout(&store).await;
    for (state, name, count) in
        [("running", "ANN", 1), ("running", "bob", 0), ("paused", "ann", 1), ("done", "ann", 0)]
    {
        sql("UPDATE rollouts SET state = $1").bind(state).run(&store.database).await.unwrap();
        let owner = Identity { name: name.into(), ..ann() };
        assert_eq!(store.unfinished_rollouts(&owner).await.unwrap(), count, "{state} {name}");
    }
}

async fn jids(store: &Store, filter: JobFilter) -> Vec<String> {
    store.jobs(&filter, 100).await.unwrap().into_iter().map(|row| row.jid).collect()
}

async fn a_return_is_stored_once_and_never_replaced(store: Store) {
    let (job, first) =
        (job("1", "a.b"), [result("a", "offline"), result("B", "failed"), result("c\0", "failed")]);
    let (one, other) =
        tokio::join!(store.save_job(&job, true, &first), store.save_job(&job, true, &first));
    assert_eq!([one.unwrap().results, other.unwrap().results].concat(), [0, 1, 2]);
    let later = [result("B", "lost"), result("a", "succeeded")];
    assert_eq!(store.save_job(&job, false, &later).await.unwrap().results, [1]);
    // In the order of their bytes, on which cursors rely.
    let wanted = [("B", "failed"), ("a", "succeeded"), ("c\u{2400}", "failed")];
    assert_eq!(
        store.outcomes("1").await.unwrap(),
        wanted.map(|(minion, outcome)| MinionOutcome {
            minion: minion.into(),
            outcome: outcome.parse().unwrap()
        })
    );
    assert_eq!(store.result("1", "a").await.unwrap().unwrap().retcode, Some(1 << 40));
    assert_eq!(store.last_returned("a").await.unwrap().as_deref(), Some("1"));
}

async fn a_result_replaces_what_its_precedence_lets_it(store: Store) {
    use Precedence::{Normal, Override, Placeholder};
    let mut stored = None;
    for (outcome, reason, precedence, replaces) in [
        ("pending", "nothing yet", Placeholder, true),
        ("running", "a process", Normal, true),
        ("pending", "nothing yet", Placeholder, false),
        ("pending", "behind one run", Normal, true),
        ("pending", "behind one run", Normal, false),
        ("pending", "behind another", Normal, true),
        ("unresponsive", "silent", Normal, true),
        ("pending", "behind a third", Normal, false),
        ("lost", "killed", Normal, true),
        ("unresponsive", "silent", Normal, false),
        ("succeeded", "forged", Normal, true),
        ("failed", "second", Normal, false),
        ("pending", "withdrawn", Override, true),
        ("succeeded", "forged", Normal, true),
        ("succeeded", "cached", Override, true),
        ("succeeded", "cached", Override, false),
    ] {
        let row = ResultRow { reason: Some(reason.into()), precedence, ..result("a", outcome) };
        let saved = store.save_job(&job("1", "state.apply"), true, &[row]).await.unwrap();
        assert_eq!(saved.results.len(), usize::from(replaces), "{outcome}, {reason}");
        if replaces {
            stored = Some((outcome, reason));
        }
        let row = store.result("1", "a").await.unwrap().unwrap();
        assert_eq!(Some((row.outcome.name(), row.reason.as_deref().unwrap())), stored);
    }
}

async fn a_cancel_is_in_force_until_it_is_met_or_expires(store: Store) {
    for (jid, outcome, seconds) in
        [("1", "offline", 60.0), ("2", "lost", 60.0), ("3", "pending", -1.0)]
    {
        store.save_job(&job(jid, "state.apply"), true, &[result("a", outcome)]).await.unwrap();
        store.request_cancel(jid, &["a".into()], "ann", now() + seconds).await.unwrap();
    }
    assert_eq!(store.jids_being_cancelled().await.unwrap(), ["1"]);

    store.request_cancel("1", &["a".into()], "bob", now() - 1.0).await.unwrap();
    store.request_cancel("3", &["a".into()], "bob", now() + 60.0).await.unwrap();
    assert_eq!(store.cancel_requests("1").await.unwrap()[0].user_name, "ann");
    assert_eq!(store.cancel_requests("3").await.unwrap()[0].user_name, "bob");

    let nothing = Retention { age: Duration::ZERO, bytes: 0 };
    store.sweep_history(nothing, &at_time(now())).await.unwrap();
    assert_eq!(store.jids_being_cancelled().await.unwrap().len(), 2);
}

fn failures(count: u64) -> trend::PeriodCount {
    trend::PeriodCount { jid_prefix: "1".into(), outcome: Outcome::Failed, count }
}

async fn jobs_are_found_by_each_filter(store: Store) {
    store.save_job(&job("11", "a.b,c.d"), true, &[result("a", "failed")]).await.unwrap();
    store
        .save_job(&job("12", "c.de"), true, &[result("a", "lost"), result("b", "failed")])
        .await
        .unwrap();
    let (all, text) = (JobFilter::default, |text: &str| Some(text.to_owned()));
    assert_eq!(jids(&store, all()).await, ["12", "11"]);
    assert_eq!(jids(&store, JobFilter { function: text("c.d"), ..all() }).await, ["11"]);
    assert_eq!(jids(&store, JobFilter { function: text("c.%"), ..all() }).await, [""; 0]);
    assert_eq!(
        jids(&store, JobFilter { minion: text("a"), outcome: Some(Outcome::Failed), ..all() })
            .await,
        ["11"]
    );
    assert_eq!(
        jids(&store, JobFilter { from: text("12"), user: text("ann"), ..all() }).await,
        ["12"]
    );
    assert_eq!(
        store.missing_returns_since("").await.unwrap(),
        [history::MissingReturn { jid: "12".into(), minion: "a".into() }]
    );
    let filter = JobFilter { function: text("c.de"), minion: text("b"), ..all() };
    assert_eq!(store.count_outcomes(&filter, 1).await.unwrap(), [failures(1)]);
}

async fn jobs_are_found_by_a_glob(store: Store) {
    let functions =
        ["state.apply", "test.ping,state.sls", "State.x", "a_b.c", "aXb.c", "é%.d", "a[.e"];
    for (number, function) in functions.into_iter().enumerate() {
        let row = job(&format!("1{number}"), function);
        store.save_job(&row, true, &[result("a", "failed")]).await.unwrap();
    }
    // More newer jobs than one statement reads, which only the glob itself rules out.
    let crowd = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2100)
        INSERT INTO jobs (jid, kind, function, call_json, user_name, done, confirmed, warnings_json, recorded_at, bytes)
        SELECT '2' || n, 'minion', 'mystate.z', '{}', 'ann', TRUE, TRUE, '[]', 0, 0 FROM numbers";
    sql(crowd).run(&store.database).await.unwrap();
    let filter = |glob: &str| JobFilter { function: Some(glob.into()), ..JobFilter::default() };
    for (glob, found) in [
        ("state.*", &["11", "10"][..]),
        ("[sS]tate.?", &["12"]),
        ("[!a-z]*", &["15", "12"]),
        ("test.*sls", &[]),
        ("a_b.*", &["13"]),
        ("?%.*", &["15"]),
        ("%*", &[]),
        ("a[.*", &["16"]),
        (r"state\.*", &[]),
    ] {
        assert_eq!(jids(&store, filter(glob)).await, found, "{glob}");
        let counts = store.count_outcomes(&filter(glob), 1).await.unwrap();
        let expected = failures(found.len() as u64);
        assert_eq!(counts, Vec::from_iter((!found.is_empty()).then_some(expected)), "{glob}");
    }
    assert_eq!(store.jobs(&filter("state.*"), 1).await.unwrap().len(), 1);
    assert_eq!(store.jobs(&filter("*"), 2001).await.unwrap().len(), 2001);
}

async fn history_is_cut_to_size_from_its_old_end(store: Store) {
    let large = ResultRow { return_json: Some(noise(10_000)), ..result("a", "failed") };
    for (jid, done) in [("11", false), ("12", true), ("13", true)] {
        store
            .save_job(&JobRow { done, ..job(jid, "a.b") }, true, std::slice::from_ref(&large))
            .await
            .unwrap();
    }
    store
        .sweep_history(Retention { age: Duration::from_secs(600), bytes: 25_000 }, &at_time(now()))
        .await
        .unwrap();
    assert_eq!(jids(&store, JobFilter::default()).await, ["13", "11"]);
    assert_eq!(store.outcomes("12").await.unwrap(), []);
    assert_eq!(store.history_floor().await.unwrap().jid, "12");
}

async fn one_of_many_takes_a_jid_or_an_idempotency_key(store: Store) {
    let jid = Jid::generate();
    let owner = anns_key();
    let claim = async |_| {
        let has_key = key_claim(&store).take("digest").await.unwrap();
        [store.claim_jid(&jid, &owner).await.unwrap(), has_key]
    };
    let claims = futures_util::future::join_all((0..8).map(claim)).await;
    assert_eq!([0, 1].map(|at| claims.iter().filter(|taken| taken[at]).count()), [1, 1]);
    assert_eq!(store.owner(jid.as_str()).await.unwrap(), Some(owner));
}

fn key_claim(store: &Store) -> KeyClaim {
    KeyClaim::new(store, &ann(), "key".into())
}

async fn only_a_key_that_has_sent_nothing_is_taken_over(store: Store) {
    let change = async |text| sql(text).run(&store.database).await.unwrap();
    let age = "UPDATE idempotency_keys SET created_at = created_at - 60";
    let progress = async || key_claim(&store).holder().await.unwrap().map(|one| one.progress);
    let [slow, repeat, third] = [(); 3].map(|()| key_claim(&store));
    let jid = Jid::generate();
    assert!(slow.take("a").await.unwrap() && !repeat.take("a").await.unwrap());
    change(age).await;
    assert!(!third.take("another body").await.unwrap());
    assert!(repeat.take("a").await.unwrap());
    assert!(matches!(slow.mark_sending(Some(&jid)).await, Err(StoreError::KeyTakenOver)));
    slow.release().await.unwrap();
    slow.bind("other").await.unwrap();
    assert_eq!(progress().await, Some(KeyProgress::Unsent));

    repeat.mark_sending(Some(&jid)).await.unwrap();
    change(age).await;
    assert!(!third.take("a").await.unwrap());
    assert_eq!(progress().await, Some(KeyProgress::Sending(Some(jid))));
    repeat.release().await.unwrap();

    assert!(third.take("b").await.unwrap());
    third.mark_sending(None).await.unwrap();
    assert_eq!(progress().await, Some(KeyProgress::Sending(None)));
    third.bind("made").await.unwrap();
    third.release().await.unwrap();
    change(age).await;
    assert!(!slow.take("b").await.unwrap());
    assert_eq!(progress().await, Some(KeyProgress::Made("made".into())));

    // As version 0.1.0 left the key of a request that was cut off.
    change("UPDATE idempotency_keys SET resource = NULL").await;
    assert!(!slow.take("b").await.unwrap());
    assert_eq!(progress().await, Some(KeyProgress::Sending(None)));
}

async fn a_former_lease_changes_nothing(store: Store) {
    add_rollout(&store).await;
    let seen = async || store.rollouts_with_work().await.unwrap().remove(0);
    let (free, length) = (seen().await, Duration::from_secs(600));
    let former = store.lease(&free, length).await.unwrap().unwrap();
    let stale = seen().await;
    assert!(store.renew(&former, 2 * length).await.unwrap());
    for outdated in [free, stale] {
        assert!(store.lease(&outdated, length).await.unwrap().is_none());
    }
    let present = store.lease(&seen().await, length).await.unwrap().unwrap();
    assert!(!store.renew(&former, length).await.unwrap());
    store.release(&former).await.unwrap();
    assert!(seen().await.lease_until > 0.0);
    let first = store.next_job("r1").await.unwrap().unwrap();
    assert!(!store.begin_batch(&former, "1", &first).await.unwrap());
    assert!(store.begin_batch(&present, "2", &first).await.unwrap());
    store.undo_batch(&former, "2", &first).await.unwrap();
    assert!(!store.begin_check_try(&former, "2", "4", length, length).await.unwrap());
    assert!(!store.save_check_verdicts(&former, "2", &[]).await.unwrap());
    assert!(!store.hold_rollout(&former, 1, "").await.unwrap());
    store.end_job(&present, "2", &[], 0.0).await.unwrap();
    assert!(!store.begin_batch(&present, "3", &first).await.unwrap());
    let minions = store.rollout_minions("r1", &MinionSelection::default()).await.unwrap();
    assert_eq!(minions.iter().map(|row| row.jid.as_deref()).collect::<Vec<_>>(), [Some("2"), None]);
}

async fn sessions_end_and_keep_their_signing_key(store: Store) {
    let [used, unused, newest] = [
        store.add_signing_key().await,
        store.add_signing_key().await,
        store.add_signing_key().await,
    ]
    .map(Result::unwrap);
    assert_eq!(store.newest_signing_key().await.unwrap(), newest);
    for id in ["a", "b"] {
        store.add_session(&session(id, used.clone())).await.unwrap();
    }
    assert_eq!(store.end_sessions(&ann(), Some("a")).await.unwrap().len(), 1);
    assert_eq!(store.revocations().await.unwrap(), 1);
    assert!(store.session("a").await.unwrap().is_none());
    assert_eq!(store.sessions(Some("ann"), Some("pam"), None, 9).await.unwrap()[0].id, "b");
    sql("UPDATE signing_keys SET created_at = created_at - 7200")
        .run(&store.database)
        .await
        .unwrap();
    store.sweep_signing_keys(&at_time(now())).await.unwrap();
    for (key, stays) in [(used, true), (unused, false), (newest, true)] {
        assert_eq!(store.signing_key(&key).await.unwrap().is_some(), stays);
    }
}

async fn a_key_is_revoked_with_its_maker(store: Store) {
    for (id, parent) in [("a", None), ("b", Some("a")), ("c", None)] {
        store.add_api_key(&api_key(id, parent)).await.unwrap();
    }
    assert_eq!(store.api_keys(Some(&ann()), Some("a"), None, 9).await.unwrap().len(), 2);
    store.revoke_api_key("a").await.unwrap();
    assert!(store.api_key("b").await.unwrap().is_none());
    store.add_session(&session("s", "key".into())).await.unwrap();
    assert_eq!(store.api_key("c").await.unwrap().unwrap().groups_json, r#"["new"]"#);
}

async fn a_revoked_user_keeps_nothing(store: Store) {
    let (folder, before) = (TempDir::new().unwrap(), now());
    let namesake = ApiKeyRow { owner_eauth: "ldap".into(), ..api_key("other", None) };
    for key in [api_key("own", None), api_key("lost", None), namesake] {
        store.add_api_key(&key).await.unwrap();
    }
    store.back_up(&folder.path().join(FILE), JobData::Included).await.unwrap();
    sql("DELETE FROM api_keys WHERE id = 'lost'").run(&store.database).await.unwrap();
    store.add_session(&session("s", "key".into())).await.unwrap();
    store.save_sign_on(&ann(), Some("grant"), None).await.unwrap();
    add_rollout(&store).await;

    let ended = store.revoke_user(&ann(), "why").await.unwrap();
    assert_eq!(
        (ended.sessions, ended.api_keys, ended.rollouts[0].state),
        (1, 1, RolloutState::Cancelled)
    );
    assert!(store.session("s").await.unwrap().is_none());
    assert!(store.sign_on(&ann()).await.unwrap().is_none());
    assert!((before..=now()).contains(&store.revoked_at(&ann()).await.unwrap().unwrap()));
    store.restore(&folder.path().join(FILE), true).await.unwrap();
    let left = store.api_keys(None, None, None, 9).await.unwrap();
    assert_eq!(left.iter().map(|key| &*key.id).collect::<Vec<_>>(), ["other"]);
}

async fn a_user_is_revoked_under_every_spelling(store: Store) {
    let folder = TempDir::new().unwrap();
    let named = |name: &str| Identity { name: name.into(), ..ann() };
    for (id, name) in [("a", "Änn"), ("b", "änn "), ("lost", "ÄNN"), ("other", "änna")] {
        store
            .add_api_key(&ApiKeyRow { owner_name: name.into(), ..api_key(id, None) })
            .await
            .unwrap();
    }
    store.back_up(&folder.path().join(FILE), JobData::Included).await.unwrap();
    sql("DELETE FROM api_keys WHERE id = 'lost'").run(&store.database).await.unwrap();
    store
        .add_session(&SessionRow { name: "äNn".into(), ..session("s", "key".into()) })
        .await
        .unwrap();
    assert_eq!(store.holders_named("änn").await.unwrap().len(), 3);

    let ended = store.revoke_user(&named("ÄnN"), "why").await.unwrap();
    assert_eq!((ended.sessions, ended.api_keys), (1, 2));
    assert!(store.revoked_at(&named("äNN")).await.unwrap().is_some());
    assert!(store.revoked_at(&named("änna")).await.unwrap().is_none());
    store.restore(&folder.path().join(FILE), true).await.unwrap();
    assert!(store.holders_named("änn").await.unwrap().is_empty());
    assert!(store.api_key("other").await.unwrap().is_some());
}

async fn one_of_many_asks_a_provider_and_a_login_outranks_its_answer(store: Store) {
    let (ann, lease_until) = (ann(), now() + 60.0);
    store.save_sign_on(&ann, Some("first"), Some("[1]")).await.unwrap();
    store.add_api_key(&api_key("k", None)).await.unwrap();
    let seen = store.sign_on(&ann).await.unwrap().unwrap();
    let leases = (0..8).map(|_| store.lease_sign_on(&ann, &seen, lease_until));
    let leases = futures_util::future::try_join_all(leases).await.unwrap();
    assert_eq!(leases.into_iter().filter(|taken| *taken).count(), 1);

    store.save_sign_on(&ann, Some("second"), None).await.unwrap();
    store.add_session(&session("s", "key".into())).await.unwrap();
    let refusal = SignOnRow { refused: true, lease_until, ..seen.clone() };
    store.update_sign_on(&ann, &refusal).await.unwrap();
    let row = store.sign_on(&ann).await.unwrap().unwrap();
    assert_eq!((row.refused, row.groups_at), (false, seen.groups_at));
    assert_eq!(
        (row.grant_json.unwrap(), row.groups_json.unwrap()),
        ("second".into(), "[1]".into())
    );
    assert!(store.session("s").await.unwrap().is_some());
    assert_eq!(store.idle_sign_ons(now() + 1.0).await.unwrap(), std::slice::from_ref(&ann));

    sql("UPDATE sign_ons SET asked_at = 0").run(&store.database).await.unwrap();
    store.end_sessions(&ann, None).await.unwrap();
    store.sweep_sign_ons(&at_time(now())).await.unwrap();
    assert!(store.sign_on(&ann).await.unwrap().is_some());
    store.revoke_api_key("k").await.unwrap();
    store.sweep_sign_ons(&at_time(now())).await.unwrap();
    assert!(store.sign_on(&ann).await.unwrap().is_none());
}

async fn a_flood_of_reads_pushes_out_no_change(store: Store) {
    let rows = [
        ("1", RetentionClass::Lasting),
        ("2", RetentionClass::Refusals),
        ("3", RetentionClass::Reads),
        ("4", RetentionClass::Reads),
    ];
    store
        .add_audit_rows(&rows.map(|(id, retention)| audit_row(&format!("2000{id}"), retention)))
        .await
        .unwrap();
    let ids = async || {
        let rows =
            store.audit_rows(&AuditFilter::default(), None, None, 9, |_| true).await.unwrap();
        rows.into_iter().map(|row| row.id.replace("2000", "")).collect::<String>()
    };
    store.sweep_audit(&Dates(Vec::new()), 1, &at_time(now())).await.unwrap();
    assert_eq!(ids().await, "421");
    store.sweep_audit(&Dates::all(), 1, &at_time(now())).await.unwrap();
    assert_eq!(ids().await, "");
}

async fn a_search_of_the_audit_trail_misses_nothing_between_its_windows(store: Store) {
    let row = |number: usize| AuditRow {
        function: Some(["a.b", "test.ping,cmd.run", "xcmd.run"][number % 3].into()),
        json: format!(r#"{{"minions":["m\"{}"]}}"#, number % 100),
        ..audit_row(&format!("{number:03}"), RetentionClass::Lasting)
    };
    store.add_audit_rows(&(0..600).map(row).collect::<Vec<_>>()).await.unwrap();
    let found = async |filter: AuditFilter| {
        let rows = store.audit_rows(&filter, None, None, 500, |_| true).await.unwrap();
        rows.into_iter().map(|row| row.id.parse().unwrap()).collect::<Vec<usize>>()
    };
    let every = |step, first| (first..600).step_by(step).rev().collect::<Vec<usize>>();
    for function in ["cmd.run", "cmd.*", "test.p?ng", "test.ping,cmd.run"] {
        let filter = AuditFilter { function: Some(function.into()), ..AuditFilter::default() };
        assert_eq!(found(filter).await, every(3, 1), "{function}");
    }
    let all = AuditFilter { function: Some("*".into()), ..AuditFilter::default() };
    assert_eq!(found(all).await, every(1, 100));
    let filter = AuditFilter { minion: Some("m\"49".into()), ..AuditFilter::default() };
    assert_eq!(found(filter).await, every(100, 49));
}

async fn a_delivery_is_claimed_once_and_for_one_tag(store: Store) {
    let claims = futures_util::future::join_all((0..8).map(|_| store.claim_delivery("d", "a")));
    assert_eq!(claims.await.into_iter().filter(|claim| *claim.as_ref().unwrap()).count(), 1);
    assert!(!store.reopen_delivery("unknown", f64::MAX).await.unwrap());
    assert!(store.reopen_delivery("d", now() - 1.0).await.unwrap());
    assert!(!store.claim_delivery("d", "a").await.unwrap());
    store.reopen_delivery("d", f64::MAX).await.unwrap();
    for (tag, is_claimed) in [("b", false), ("a", true), ("a", false)] {
        assert_eq!(store.claim_delivery("d", tag).await.unwrap(), is_claimed);
    }
}

async fn a_backup_holds_every_table(store: Store) {
    let run = Jid::generate();
    returns::save_run(&store, &run, false, &[("a", 0, 0)]).await;
    let results: Vec<_> = (0..200).map(|number| result(&format!("m{number}"), "failed")).collect();
    store.save_job(&job("1", "a.b"), true, &results).await.unwrap();
    store.save_steps("1", &[sources::step("a", None)]).await.unwrap();
    store.save_progress("1", &[("m0".into(), Default::default())], 1).await.unwrap();
    store.request_cancel("1", &["m0".into()], "ann", now()).await.unwrap();
    store.add_session(&session("s", store.add_signing_key().await.unwrap())).await.unwrap();
    store.keep_issuer_keys("issuer", "{}").await.unwrap();
    store.revoke_salt_token("token", now() + 600.0).await.unwrap();
    store.revoke_user(&Identity { name: "bob".into(), ..ann() }, "why").await.unwrap();
    store.save_sign_on(&ann(), Some("a refresh token"), Some("[]")).await.unwrap();
    store.add_api_key(&api_key("k", None)).await.unwrap();
    store.claim_jid(&Jid::generate(), &anns_key()).await.unwrap();
    let too_long: String = (0..1000).map(|_| format!("{:x}", rand::random::<u64>())).collect();
    let behind = ["m".into(), too_long].map(|minion| BehindSyndic { minion, syndic: "s".into() });
    store.note_behind_syndics(&behind).await.unwrap();
    key_claim(&store).take("digest").await.unwrap();
    store.add_audit_rows(&[audit_row("1", RetentionClass::Lasting)]).await.unwrap();
    store.claim_delivery("d", "a").await.unwrap();
    let task_run =
        serde_json::json!({"name": "t", "digest": "d", "part": "job", "is_dry_run": false});
    store.add_job_task("1", &serde_json::from_value(task_run).unwrap()).await.unwrap();
    add_rollout(&store).await;
    begin_batch(&store, "9").await;
    status::fill_tables(&store).await;

    let folder = TempDir::new().unwrap();
    let file = folder.path().join(FILE);
    assert_eq!(store.back_up(&file, JobData::Included).await.unwrap(), 234);
    assert!(store.back_up(&file, JobData::Included).await.is_err(), "a backup replaces no file");
    let backup = Store::open(folder.path(), None).await.unwrap();
    let tables =
        sql("SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> '_sqlx_migrations'");
    for table in tables.column::<String>(&backup.database).await.unwrap() {
        let count = sql(format!("SELECT count(*) FROM {table}")).value::<i64>(&backup.database);
        let is_left_out = [
            "rollout_secrets",
            "master_requests",
            "job_parts",
            "masters",
            "master_gateways",
            "master_minions",
        ]
        .contains(&&*table)
            || outbox::OUTBOX_TABLES.contains(&&*table);
        assert_eq!(count.await.unwrap() > Some(0), !is_left_out, "{table}");
    }
    assert_eq!(backup.sign_on(&ann()).await.unwrap().unwrap().grant_json, None);
    backup.close().await;

    let restored = Store::open(folder.path(), Some(&new_database().await)).await.unwrap();
    let first = restored.restore(&file, false).await.unwrap();
    assert_eq!((first.rows, first.api_keys_left_out), (230, 1));
    assert!(restored.api_key("k").await.unwrap().is_none());
    assert_eq!(restored.restore(&file, true).await.unwrap().rows, 1);
    assert!(restored.api_key("k").await.unwrap().unwrap().owner_had_password);
    assert!(restored.session("s").await.unwrap().is_none());
    assert_eq!(restored.rollout("r1").await.unwrap().unwrap().state, RolloutState::Halted);
    assert_eq!(restored.counts("1").await.unwrap(), Counts::from([(Outcome::Failed, 200)]));
    assert_eq!(returns::read(&restored, &run).await, returns::read(&store, &run).await);
}

/// The bytes of every file in the folder, free pages included.
fn on_disk(folder: &Path) -> String {
    let files = fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

/// Rows of many sizes grow in turn, so SQLite moves them from page to page before they go.
async fn deleted_data_leaves_no_trace_and_does_not_come_back(store: Store) {
    let text = |jid: usize, size: usize| format!("data-{}.", jid % 2).repeat(1 + size);
    let planted = |jid: usize| JobRow {
        call_json: format!(r#"{{"fun":"a.b","arg":["{}"]}}"#, text(jid, jid * 7)),
        ..job(&jid.to_string(), "a.b")
    };
    let returned = |jid: usize, minion: usize| ResultRow {
        return_json: Some(text(jid, (jid * 31 + minion * 97) % 20 * (1 + minion % 3 * 3))),
        ..result(&minion.to_string(), "succeeded")
    };
    let (jobs, minions) = (if store.is_shared() { 4 } else { 40 }, 12);
    let pending =
        |minion: usize| ResultRow { return_json: None, ..result(&minion.to_string(), "pending") };
    for jid in 0..jobs {
        let expected: Vec<_> = (0..minions).map(pending).collect();
        store.save_job(&planted(jid), true, &expected).await.unwrap();
    }
    for (minion, jid) in (0..minions).flat_map(|minion| (0..jobs).map(move |jid| (minion, jid))) {
        store.save_job(&planted(jid), true, &[returned(jid, minion * 5 % minions)]).await.unwrap();
    }
    for jid in (0..jobs).step_by(2) {
        store.delete_job_data(&jid.to_string()).await.unwrap();
    }
    store.save_job(&planted(0), false, &[returned(0, minions)]).await.unwrap();
    store.replace_call("0", &planted(0).call_json).await.unwrap();
    store.erase_deleted(Rebuild::IfSmall).await.unwrap();
    assert_eq!(
        store.counts("0").await.unwrap(),
        Counts::from([(Outcome::Succeeded, minions as u64 + 1)])
    );
    assert_eq!(
        store.job("0").await.unwrap().unwrap().spec().unwrap().call,
        CallSpec::new("a.b".into(), vec!["<redacted>"].into())
    );

    let [whole, bare] =
        [JobData::Included, JobData::LeftOut].map(|it| (TempDir::new().unwrap(), it));
    for (folder, job_data) in [&whole, &bare] {
        store.back_up(&folder.path().join(FILE), *job_data).await.unwrap();
    }
    assert!(!on_disk(bare.0.path()).contains("data-"));
    for folder in [whole.0.path()].into_iter().chain((!store.is_shared()).then_some(&*store.dir)) {
        let bytes = on_disk(folder);
        assert_eq!((bytes.matches("data-0.").count(), bytes.contains("data-1.")), (0, true));
    }
}

const TABLES_WITH_MASTER: [&str; 4] = ["jobs", "results", "job_owners", "audit"];

async fn masters_in(store: &Store, table: &str) -> Vec<Option<String>> {
    let select = sql(format!("SELECT DISTINCT master FROM {table}"));
    let mut masters = select.column(&store.database).await.unwrap();
    masters.sort();
    masters
}

async fn a_row_keeps_the_master_that_added_it_in_a_backup_too(store: Store) {
    let add_rows = async |store: &Store, jid: &Jid, outcome| {
        store.claim_jid(jid, &anns_key()).await.unwrap();
        store.save_job(&job(jid.as_str(), "a.b"), true, &[result("a", outcome)]).await.unwrap();
        store.add_audit_rows(&[audit_row(jid.as_str(), RetentionClass::Lasting)]).await.unwrap();
    };
    let [east, west] = ["east", "west"].map(|id| store.clone().for_master(MasterName::new(id)));
    let [older, newer] = [1e9, 2e9].map(|time| Jid::at(timestamp(time)));
    add_rows(&store, &older, "pending").await;
    add_rows(&east, &newer, "pending").await;
    for jid in [&older, &newer] {
        add_rows(&west, jid, "succeeded").await;
    }

    let folder = TempDir::new().unwrap();
    store.back_up(&folder.path().join(FILE), JobData::LeftOut).await.unwrap();
    let backup = Store::open(folder.path(), None).await.unwrap();
    for table in TABLES_WITH_MASTER {
        for store in [&store, &backup] {
            assert_eq!(masters_in(store, table).await, [None, Some("east".into())], "{table}");
        }
    }
}

#[tokio::test]
async fn the_released_store_opens_with_its_calls_and_without_masters() {
    let folder = TempDir::new().unwrap();
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/stores/0.1.0");
    fs::copy(released.join(FILE), folder.path().join(FILE)).unwrap();
    let store = Store::open(folder.path(), None).await.unwrap();
    for table in TABLES_WITH_MASTER {
        assert_eq!(masters_in(&store, table).await, [None], "{table}");
    }
    for row in store.jobs(&JobFilter::default(), 100).await.unwrap() {
        assert_eq!(row.spec().unwrap().function_name(), row.function);
    }
    let rollout = store.rollouts(None, None, None, None, 1).await.unwrap().remove(0);
    assert!(rollout.spec().unwrap().call.to_minion_call(&Default::default()).is_some());
}

async fn an_unknown_stored_name_is_an_error(store: Store) {
    store.save_job(&job("1", "a.b"), true, &[result("a", "not_targeted")]).await.unwrap();
    add_rollout(&store).await;
    assert_eq!(store.outcome("1", "a").await.unwrap(), Some(Outcome::NotTargeted));
    for change in ["jobs SET kind", "results SET outcome", "rollouts SET state"] {
        sql(format!("UPDATE {change} = 'novel'")).run(&store.database).await.unwrap();
    }
    for error in
        [store.job("1").await.err(), store.counts("1").await.err(), store.rollout("r1").await.err()]
    {
        assert!(error.unwrap().to_string().contains("`novel`"));
    }
}

async fn a_rollout_keeps_its_secrets_until_it_ends(store: Store) {
    add_rollout(&store).await;
    for (state, is_kept) in [(RolloutState::Paused, true), (RolloutState::Halted, false)] {
        store
            .set_rollout_state("r1", [RolloutState::Running, RolloutState::Paused], state, None)
            .await
            .unwrap();
        store.forget_rollout_secrets().await.unwrap();
        assert_eq!(store.rollout_secrets("r1").await.unwrap().is_some(), is_kept);
    }
}

/// The trigger stands for a statement's deadline on a slow link.
#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn large_returns_are_saved_a_few_at_a_time() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Some(&new_database().await)).await.unwrap();
    for statement in [
        "CREATE FUNCTION deadline() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
             IF (SELECT count(*) FROM added) > 8 THEN RAISE query_canceled; END IF; RETURN NULL; END'",
        "CREATE TRIGGER deadline AFTER INSERT ON results REFERENCING NEW TABLE AS added EXECUTE FUNCTION deadline()",
    ] {
        sql(statement).run(&store.database).await.unwrap();
    }
    let large = |number: u32| ResultRow {
        return_json: Some(noise(1 << 20)),
        ..result(&number.to_string(), "failed")
    };
    let results: Vec<_> = (0..10).map(large).collect();
    assert_eq!(store.save_job(&job("1", "a.b"), true, &results).await.unwrap().results.len(), 10);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn only_a_mistake_in_the_set_up_stops_a_start() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), Some(&new_database().await)).await.unwrap();
    for (code, message, is_outage) in [
        ("57P01", "terminating connection due to administrator command", true),
        ("25006", "cannot execute CREATE TABLE in a read-only transaction", true),
        ("53100", "could not extend file", true),
        ("08P01", "no more connections allowed (max_client_conn)", true),
        ("08P01", "SASL authentication failed", false),
        ("28P01", "password authentication failed", false),
        ("42501", "permission denied for schema public", false),
    ] {
        let raise = sql(format!("DO $$BEGIN RAISE '{message}' USING ERRCODE = '{code}'; END$$"));
        let Err(StoreError::Database(error)) = raise.run(&store.database).await else { panic!() };
        let in_migration = StoreError::from(MigrateError::Execute(error));
        assert_eq!(in_migration.is_outage(), is_outage, "{message}");
    }
}

#[tokio::test]
async fn a_journal_that_nobody_holds_goes_when_it_is_old() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), None).await.unwrap();
    let (_held, spare) = (store.open_journal().await.unwrap(), store.open_journal().await.unwrap());
    spare.close().await;
    drop(spare);
    let left = |age| {
        store.sweep_spare_journals(age, &at_time(now())).unwrap();
        ["journal-1.db", "journal-2.db"].map(|name| folder.path().join(name).exists())
    };
    assert_eq!(left(Duration::from_secs(3600)), [true, true]);
    assert_eq!(left(Duration::ZERO), [true, false]);
}
