//! The queries for many jobs or minions at once.

use super::*;
use crate::model::Outcome::{Failed, Offline, Succeeded};
use crate::model::Work;
use crate::testing::fleet::{old_jid, store_job};

on_both! {
    jobs_are_found_by_owner_function_and_minion,
    a_page_of_jobs_is_read_at_once,
}

pub(super) async fn add(
    store: &Store,
    number: usize,
    function: &str,
    results: &[(&str, Outcome)],
) -> String {
    let jid = old_jid(number);
    store_job(store, &jid, Work::one(function, Vec::new()), results.iter().copied()).await;
    jid.to_string()
}

async fn jobs_are_found_by_owner_function_and_minion(store: Store) {
    store.claim_jid(&old_jid(0), &anns_key()).await.unwrap();
    let own = add(&store, 0, "a.a", &[("web1", Succeeded)]).await;
    let on_db = add(&store, 1, "b.b", &[("db\"1", Succeeded)]).await;
    let on_web = add(&store, 2, "b.b", &[("web1", Succeeded)]).await;
    // Random, since PostgreSQL compresses an index entry before it finds it too long.
    let name: String = (0..1000).map(|_| format!("{:x}", rand::random::<u32>())).collect();
    let long = add(&store, 3, &name, &[]).await;
    assert_eq!(store.job_minions(2).await.unwrap().unwrap(), ["db\"1", "web1"]);
    assert!(store.job_minions(1).await.unwrap().is_none());
    let keys = store.job_functions(3).await.unwrap().unwrap();
    let found = async |name, minion: Option<&str>, limit| {
        let named = keys.iter().filter(|key| key.name() == name && key.is_of_minions());
        let minions = minion.map(|id| vec![id.into()]);
        let groups = [JobGroup { functions: named.cloned().collect(), minions }];
        let rows = store.jobs_among(&JobFilter::default(), "ann", &groups, limit).await;
        rows.unwrap().into_iter().map(|row| row.jid).collect::<Vec<_>>()
    };
    assert_eq!(found(None, None, 9).await, [&*long, &own]);
    assert_eq!(found(Some("b.b"), None, 2).await, [&*on_web, &on_db]);
    assert_eq!(found(Some("b.b"), Some("db\"1"), 9).await, [&*on_db, &own]);

    // With this many results, the search starts from the functions.
    let copy = "INSERT INTO jobs (jid, kind, function, call_json, user_name, done, confirmed, warnings_json, recorded_at, bytes)
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
        SELECT '3' || n, 'minion', 'c.c', '', '', TRUE, TRUE, '', 0, 0 FROM numbers";
    sql(copy).run(&store.database).await.unwrap();
    let copy = "INSERT INTO results (jid, minion, outcome, truncated, updated_at)
        SELECT jid, 'web1', 'failed', FALSE, 0 FROM jobs WHERE jid > '3'";
    sql(copy).run(&store.database).await.unwrap();
    assert_eq!(found(Some("b.b"), Some("web1"), 9).await, [&*on_web, &own]);
}

async fn a_page_of_jobs_is_read_at_once(store: Store) {
    let ids: Vec<_> = (0..101).map(|number| format!("m{number}")).collect();
    let all: Vec<_> = ids.iter().map(|id| (id.as_str(), Succeeded)).collect();
    let large = add(&store, 0, "a.a", &all).await;
    let small = add(&store, 1, "a.a", &[("m0", Failed), ("m1", Offline), ("m2", Offline)]).await;
    let odd = add(&store, 2, "a.a", &[("a\nb", Failed), ("c", Failed)]).await;
    let jids = [&*large, &small, &odd];
    assert_eq!(store.large_jobs(&jids).await.unwrap(), [large.clone()].into());
    let counts = store.counts_of(&jids[1..], None).await.unwrap();
    assert_eq!((counts.len(), &counts[&small]), (2, &Counts::from([(Failed, 1), (Offline, 2)])));
    let groups = store.outcome_groups(&jids, None).await.unwrap();
    let minions = |jid: &str| {
        let each = groups[jid].iter().flat_map(|it| it.minions().map(|id| (id, it.outcome)));
        each.collect::<std::collections::BTreeMap<_, _>>()
    };
    assert_eq!(minions(&small), [("m0", Failed), ("m1", Offline), ("m2", Offline)].into());
    assert_eq!(minions(&odd), [("a\nb", Failed), ("c", Failed)].into());
    assert_eq!(
        store.outcomes_on("m1", &jids[1..], None).await.unwrap(),
        [(small.clone(), Offline)]
    );
    let last = store.last_returned_by(&["m0", "m1", "ghost", "\0"]).await.unwrap();
    assert_eq!(last, [("m0".into(), small), ("m1".into(), large)].into());
}
