//! Jobs by their source and parent, with their steps and progress.

use serde_json::{Value, json};

use super::*;
use crate::model::{LinkEvidence, ParentLink, Progress, Source, StateCounts, StepState};
use crate::testing::fleet::old_jid;

on_both! {
    jobs_are_found_by_source_change_and_dry_run,
    a_job_is_ok_only_once_it_is_done_and_whole,
    stronger_evidence_replaces_a_link_and_only_a_note_gives_an_owner,
    steps_and_progress_only_move_forward,
    an_old_job_is_classified,
}

impl Store {
    /// Adds a run on `web1` that passed for a success, with only the columns of version 0.1.0.
    pub async fn add_first_release_job(&self, jid: &Jid, call: &Value, returned: &Value) {
        let mut transaction = self.database.begin().await.unwrap();
        let job = sql("INSERT INTO jobs (jid, kind, function, call_json, user_name, done, confirmed,
            warnings_json, recorded_at, bytes) VALUES ($1, $4, 'state.apply', $2, '', TRUE, TRUE, '[]', $3, 0)");
        let is_runner = call["fun"].as_str().is_some_and(|name| name.starts_with("runner."));
        let job = job.bind(jid.as_str()).bind(&call.to_string()).bind(now());
        let job = job.bind(if is_runner { JobKind::Runner } else { JobKind::Minion });
        job.run(&mut transaction).await.unwrap();
        let result = sql("INSERT INTO results (jid, minion, outcome, retcode, truncated, updated_at, return_json)
            VALUES ($1, 'web1', 'succeeded', 0, FALSE, $2, $3)");
        let result = result.bind(jid.as_str()).bind(now()).bind(&returned.to_string());
        result.run(&mut transaction).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

pub(super) fn step(key: &str, ended_at: Option<f64>) -> StepRow {
    StepRow {
        step: key.into(),
        id: "a\0".into(),
        sls: None,
        function: "salt.state".into(),
        state: ended_at.map_or(StepState::Running, |_| StepState::Failed),
        changed: false,
        run_number: None,
        total: Some(2),
        guessed: false,
        started_at: Some(1.0),
        ended_at,
    }
}

async fn jobs_are_found_by_source_change_and_dry_run(store: Store) {
    use Source::*;
    store.claim_jid(&old_jid(0), &anns_key()).await.unwrap();
    for (number, source) in [Other, Cli, Schedule, SaltCall, Cli, Schedule].into_iter().enumerate()
    {
        let row = job(old_jid(number).as_str(), "state.apply");
        let row = JobRow { source, dry_run: number == 3, ..row };
        let states = StateCounts { total: 1, changed: (number % 2) as u32, ..Default::default() };
        let results = [ResultRow { states: Some(states), ..result("a", "succeeded") }];
        store.save_job(&row, true, &results).await.unwrap();
    }
    let keys = store.job_functions(9).await.unwrap().unwrap();
    let groups = [JobGroup { functions: keys, minions: None }];
    let of = |sources: &[Source]| JobFilter { sources: sources.into(), ..JobFilter::default() };
    for (filter, limit, expected) in [
        (of(&[Api]), 9, &[0][..]),
        (of(&[Api, Cli, SaltCall]), 9, &[4, 3, 1, 0]),
        (of(&[Api, Cli, SaltCall]), 2, &[4, 3]),
        (JobFilter { before: Some(old_jid(5).to_string()), ..of(&[Api, Schedule]) }, 9, &[2, 0]),
        (JobFilter { function: Some("state.*".into()), ..of(&[Cli]) }, 9, &[4, 1]),
        (JobFilter { changed: Some(true), ..of(&[Cli, Schedule]) }, 9, &[5, 1]),
        (JobFilter { changed: Some(false), ..of(&[]) }, 9, &[4, 2, 0]),
        (JobFilter { dry_run: Some(true), ..of(&[]) }, 9, &[3]),
        (JobFilter { dry_run: Some(false), ..of(&[Cli, SaltCall]) }, 9, &[4, 1]),
    ] {
        let expected: Vec<_> = expected.iter().map(|it| old_jid(*it).to_string()).collect();
        let among = store.jobs_among(&filter, "nobody", &groups, limit).await.unwrap();
        for rows in [store.jobs(&filter, limit).await.unwrap(), among] {
            assert_eq!(rows.into_iter().map(|row| row.jid).collect::<Vec<_>>(), expected);
        }
    }
    let [clean, changed] = [0, 1].map(|number| old_jid(number).to_string());
    let on_a = JobFilter { minion: Some("a".into()), ..of(&[]) };
    let both = [clean.as_str(), &changed];
    assert_eq!(store.changed_jobs(&on_a, &both).await.unwrap(), [changed.clone()].into());
    let minions = store.changed_minions(&on_a, &both).await.unwrap();
    assert_eq!(minions, [(changed.clone(), vec!["a".to_owned()])].into());

    // The master names a runner's jid only after its first event.
    let late = job(old_jid(9).as_str(), "a.b");
    store.save_job(&late, true, &[]).await.unwrap();
    store.claim_jid(&old_jid(9), &anns_key()).await.unwrap();
    store.save_job(&late, true, &[]).await.unwrap();
    assert_eq!(store.job(&late.jid).await.unwrap().unwrap().source, Api);
}

async fn a_job_is_ok_only_once_it_is_done_and_whole(store: Store) {
    let missing = r#"["The syndic s answered neither this job nor a probe."]"#;
    for (jid, done, warnings, outcome, expected) in [
        ("1", false, "[]", "succeeded", None),
        ("2", true, "[]", "succeeded", Some(true)),
        ("3", true, "[]", "lost", Some(false)),
        ("4", true, missing, "succeeded", Some(false)),
    ] {
        let row = JobRow { done, warnings_json: warnings.into(), ..job(jid, "a.b") };
        store.save_job(&row, true, &[result("a", outcome)]).await.unwrap();
        let mut transaction = store.database.begin().await.unwrap();
        assert_eq!(Store::job_ok(&mut transaction, jid).await.unwrap(), expected, "{jid}");
    }
}

async fn stronger_evidence_replaces_a_link_and_only_a_note_gives_an_owner(store: Store) {
    use LinkEvidence::{Guess, Note, Result};
    let child = old_jid(9).to_string();
    store
        .save_job(&JobRow { user_name: "root".into(), ..job(&child, "a.b") }, true, &[])
        .await
        .unwrap();
    let note = Note { source: Source::Orchestration, caller: Some(anns_key()), is_owned: true };
    for (parent, evidence, is_taken) in [
        (10, note.clone(), false),
        (5, Guess, true),
        (6, Guess, false),
        (2, Result, true),
        (1, Result, false),
        (3, Result, true),
        (1, note.clone(), true),
        (1, note, false),
        (4, Result, false),
    ] {
        let link = ParentLink { parent: old_jid(parent), step: Some("s".into()), evidence };
        let linked = store.link_job(&child, &link).await.unwrap();
        assert_eq!(linked.is_some(), is_taken, "{link:?}");
        let Some(row) = linked else { continue };
        assert_eq!(
            (row.parent_guessed, row.owner()),
            (link.evidence == Guess, link.owner().cloned())
        );
        assert_eq!(row.user_name, if link.owner().is_some() { "ann" } else { "root" });
        assert_eq!(store.owner(&child).await.unwrap(), row.owner());
        let filter = JobFilter {
            parent: Some(link.parent.to_string()),
            sources: vec![Source::Orchestration],
            ..JobFilter::default()
        };
        assert_eq!(store.jobs(&filter, 9).await.unwrap().len(), 1);
    }
}

async fn steps_and_progress_only_move_forward(store: Store) {
    let at = |done| Progress { done, total: Some(9), failed: 1, last: Some(format!("s{done}")) };
    assert!(!store.save_steps("1", &[step("a", None)]).await.unwrap());
    store.save_progress("1", &[("a".into(), at(1))], 1).await.unwrap();
    store.save_job(&job("1", "a.b"), true, &[]).await.unwrap();
    for steps in [[step("b", None), step("a", None)], [step("b", Some(2.0)), step("a", None)]] {
        assert!(store.save_steps("1", &steps).await.unwrap());
    }
    store.save_steps("1", &[step("b", None)]).await.unwrap();
    let states: Vec<_> = store.steps("1").await.unwrap().iter().map(|row| row.state).collect();
    assert_eq!(states, [StepState::Running, StepState::Failed]);
    for done in [3, 2] {
        store.save_progress("1", &[("a".into(), at(done)), ("b".into(), at(1))], 0).await.unwrap();
    }
    assert_eq!(store.progress("1", Some(("a", "a"))).await.unwrap(), [("a".into(), at(3))]);
    assert_eq!(store.progress("1", None).await.unwrap().len(), 2);
}

async fn an_old_job_is_classified(store: Store) {
    let jid = old_jid(0);
    store.add_first_release_job(&jid, &json!({}), &json!({})).await;
    let jid = jid.as_str();
    assert_eq!(store.unclassified_jobs(9).await.unwrap().len(), 1);
    assert_eq!(store.uncounted_returns(jid).await.unwrap(), ["web1"]);
    let states = StateCounts { total: 2, failed: 1, changed: 1, would_change: 0 };
    store.classify_result(jid, "web1", Outcome::Succeeded, Some(states)).await.unwrap();
    store.classify_jobs(&[(jid, Some(Source::Schedule), true)]).await.unwrap();
    assert!(store.unclassified_jobs(9).await.unwrap().is_empty());
    let changed = JobFilter { changed: Some(true), ..JobFilter::default() };
    let row = store.jobs(&changed, 9).await.unwrap().remove(0);
    assert!(row.source == Source::Schedule && row.scheduled && row.dry_run);
    assert_eq!(store.outcome(jid, "web1").await.unwrap(), Some(Outcome::Failed));
}
