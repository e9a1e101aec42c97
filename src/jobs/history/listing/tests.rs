use serde_json::{Value, json};

use super::*;
use crate::auth::Principal;
use crate::model::Outcome::{Failed, Succeeded};
use crate::model::{Counts, Jid, Owner, Work};
use crate::testing::fleet::{old_jid, reads_of, store_job, user_with};
use crate::testing::{Site, user};

fn call(function: &str) -> Work {
    Work::one(function, Vec::new())
}

async fn list(site: &Site, who: &Principal, filter: JobFilter, limit: usize) -> Page<JobSummary> {
    site.gateway.history.list(&site.gateway.policy.viewer(who), filter, limit).await.unwrap()
}

fn jids(page: &Page<JobSummary>) -> Vec<Jid> {
    page.items.iter().map(|job| job.jid.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_page_takes_a_few_queries_and_reads_only_the_grains_that_have_changed() {
    let site = Site::start().await;
    let ids: Vec<_> = (0..30).map(|number| format!("m{number}")).collect();
    for (number, id) in ids.iter().enumerate() {
        site.set_grains(id, json!({"role": if number < 10 { "web" } else { "db" }}));
    }
    for number in 0..40 {
        let results = ids.iter().map(|id| (id, if id.ends_with('0') { Failed } else { Succeeded }));
        store_job(site.store(), &old_jid(number), call("test.ping"), results).await;
    }
    let limited = user_with(json!([{"G@role:web": ["test.*"]}]));
    let check = async |who: &Principal, succeeded, failed| {
        let (page, reads) = reads_of(list(&site, who, JobFilter::default(), 50)).await;
        let counts: Vec<_> = page.items.into_iter().map(|job| job.counts).collect();
        assert_eq!(counts, vec![Counts::from([(Succeeded, succeeded), (Failed, failed)]); 40]);
        assert!(reads.queries < 12, "{reads:?}");
    };
    check(&user("ann"), 27, 3).await;
    check(&limited, 9, 1).await;
    check(&limited, 9, 1).await;
    assert_eq!(site.data_reads(), 30);
    site.set_grains("m1", json!({"role": "db"}));
    site.set_grains("m20", json!({"role": "web"}));
    check(&limited, 8, 2).await;
    assert_eq!(site.data_reads(), 32);
}

#[tokio::test(start_paused = true)]
async fn the_database_passes_over_the_jobs_that_a_users_rules_hide() {
    let site = Site::start().await;
    let store = site.store();
    site.set_grains("db1", json!({"role": "db"}));
    let owner = Owner { identity: user("bob").identity, api_key: None };
    store.claim_jid(&old_jid(0), &owner).await.unwrap();
    store_job(store, &old_jid(0), call("pkg.upgrade"), [("web2", Succeeded)]).await;
    store_job(store, &old_jid(1), call("state.apply"), [("db1", Succeeded)]).await;
    store_job(store, &old_jid(2), call("test.ping"), [("web1", Succeeded)]).await;
    for number in 3..400 {
        store_job(store, &old_jid(number), call("state.apply"), [("web1", Succeeded)]).await;
    }
    for (rules, numbers) in [
        (json!([]), &[0][..]),
        (json!(["test.*", "@wheel"]), &[2, 0]),
        (json!([{"G@role:db": [".*"]}]), &[1, 0]),
        (json!([{"web*": ["test.*"]}, {"db*": ["state.*"]}]), &[2, 1, 0]),
    ] {
        let who = user_with(rules);
        let (page, reads) = reads_of(list(&site, &who, JobFilter::default(), 4)).await;
        assert_eq!(jids(&page), Vec::from_iter(numbers.iter().copied().map(old_jid)));
        assert_eq!(page.next, None);
        assert!(reads.queries < 20 && reads.rows < 250, "{reads:?}");
    }
}

/// Whatever the rules, the filter and the page's size, the pages hold what `summary` shows.
#[tokio::test(start_paused = true)]
async fn the_pages_hold_each_job_that_the_user_sees_once() {
    let site = Site::start().await;
    site.set_grains("web1", json!({"role": "web"}));
    let long = format!("test.{}", "a".repeat(200));
    let both = Work::from_wire(&json!(["test.ping", "cmd.run"]), &Value::Null).unwrap();
    let echo = Work::one("test.echo", vec!["open".into()]);
    let works = [call("test.ping"), call("cmd.run"), both, call(&long), echo, call("test.echo")];
    let fleets = [&["web1"][..], &["db1"], &["db1", "web2"], &["db1\nweb1"], &[]];
    for number in 0..60 {
        let outcome = |id: &str| if id == "db1" { Failed } else { Succeeded };
        let results = fleets[number % 5].iter().map(|id| (*id, outcome(id)));
        store_job(site.store(), &old_jid(number), works[number % 6].clone(), results).await;
    }
    let filters = [
        JobFilter::default(),
        JobFilter { function: Some("*.[rp]*".into()), ..JobFilter::default() },
        JobFilter { outcome: Some(Failed), ..JobFilter::default() },
    ];
    // These come first, so that the search is narrowed by minions when it reaches the others.
    for number in 60..105 {
        store_job(site.store(), &old_jid(number), call("test.ping"), [("db2", Failed)]).await;
    }
    for (rules, total) in [
        (json!([{"web*": ["test.*"]}]), 16),
        (json!([{"G@role:web": ["test.*"]}, {"*1": ["cmd.run"]}]), 18),
        (json!([{"*": [{"test.echo": {"args": ["open"]}}]}]), 10),
    ] {
        let who = user_with(rules);
        let viewer = site.gateway.policy.viewer(&who);
        let mut seen = Vec::new();
        for number in (0..60).rev() {
            seen.extend(site.gateway.history.summary(&viewer, &old_jid(number)).await.unwrap());
        }
        assert_eq!(seen.len(), total);
        for (filter, limit) in filters.iter().flat_map(|it| [(it, 1), (it, 3), (it, 100)]) {
            let wanted = seen.iter().filter(|job| {
                filter.admits_function(&job.spec.function_name())
                    && filter.outcome.is_none_or(|outcome| job.counts.contains_key(&outcome))
            });
            let shown = |job: &JobSummary| (job.jid.clone(), job.counts.clone(), job.target_hidden);
            let mut listed = Vec::new();
            let mut rest = filter.clone();
            loop {
                let page = list(&site, &who, rest.clone(), limit).await;
                listed.extend(page.items.iter().map(shown));
                assert!(page.items.len() == limit || page.next.is_none());
                let Some(next) = page.next else { break };
                rest.before = Some(next);
            }
            assert_eq!(listed, Vec::from_iter(wanted.map(shown)));
        }
    }
}
