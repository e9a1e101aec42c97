//! How large returns are stored, converted, thinned and deleted.

use serde_json::Value;

use super::*;
use crate::compression::decompress_bytes;
use crate::model::{StateCounts, StateRun};
use crate::testing::highstates::highstate;

on_both! {
    runs_come_back_exactly_and_take_a_few_kilobytes,
    a_page_of_results_ends_at_its_bytes,
    the_least_useful_goes_first_when_space_is_short,
    no_dictionary_keeps_a_deleted_jobs_text,
    a_save_survives_the_loss_of_a_cached_dictionary,
    old_returns_are_read_before_during_and_after_their_conversion,
}

fn hours_ago(hours: f64) -> Jid {
    Jid::at(timestamp(now() - hours * 3600.0))
}

fn run_row(minion: &str, value: &Value) -> ResultRow {
    let states = StateRun::parse(value).map(|run| run.counts());
    let outcome = if states.is_some_and(|it| it.failed > 0) { "failed" } else { "succeeded" };
    ResultRow { return_json: Some(value.to_string()), states, ..result(minion, outcome) }
}

/// Saves a highstate with this many failed and changed states on each minion, and gives the returns.
pub(super) async fn save_run(
    store: &Store,
    jid: &Jid,
    scheduled: bool,
    minions: &[(&str, usize, usize)],
) -> Vec<Option<String>> {
    let rows =
        minions.iter().map(|(id, failed, changed)| run_row(id, &highstate(id, *failed, *changed)));
    let rows: Vec<_> = rows.collect();
    store
        .save_job(&JobRow { scheduled, ..job(jid.as_str(), "state.apply") }, true, &rows)
        .await
        .unwrap();
    rows.into_iter().map(|row| row.return_json).collect()
}

async fn rows(store: &Store, jid: &Jid) -> Vec<ResultRow> {
    store.results(jid.as_str(), &["a", "b", "c"], usize::MAX >> 1).await.unwrap()
}

pub(super) async fn read(store: &Store, jid: &Jid) -> Vec<Option<String>> {
    rows(store, jid).await.into_iter().map(|row| row.return_json).collect()
}

async fn templates(store: &Store) -> Vec<String> {
    let frames = sql("SELECT template_compressed FROM return_dictionaries");
    let frames: Vec<Vec<u8>> = frames.column(&store.database).await.unwrap();
    frames.iter().map(|it| String::from_utf8(decompress_bytes(it, &[]).unwrap()).unwrap()).collect()
}

async fn runs_come_back_exactly_and_take_a_few_kilobytes(store: Store) {
    let jids = [0.3, 0.2, 0.1].map(hours_ago);
    for jid in &jids {
        let saved = save_run(&store, jid, true, &[("a", 0, 0), ("b", 2, 0), ("c", 0, 3)]).await;
        assert_eq!(read(&store, jid).await, saved);
    }
    let counts = rows(&store, &jids[0]).await[1].states;
    assert_eq!(counts, Some(StateCounts { total: 300, failed: 2, ..StateCounts::default() }));
    assert_eq!(templates(&store).await.len(), 1);
    assert!(store.history_bytes().await.unwrap() < 9 * 5000);

    save_run(&store, &hours_ago(5.0), true, &[("a", 0, 0)]).await;
    assert_eq!(templates(&store).await.len(), 2, "a dictionary serves only jobs near its own");
}

async fn a_page_of_results_ends_at_its_bytes(store: Store) {
    let jid = Jid::generate();
    save_run(&store, &jid, false, &[("a", 0, 0), ("b", 0, 0), ("c", 0, 0)]).await;
    for (bytes, length) in [(0, 1), (150_000, 2), (1_000_000, 3)] {
        let page = store.results(jid.as_str(), &["a", "b", "c"], bytes).await.unwrap();
        assert_eq!(page.len(), length);
    }
}

/// `whole`, `thin` or `gone` for each job.
async fn forms(store: &Store, jids: &[Jid]) -> String {
    let mut forms = Vec::new();
    for jid in jids {
        let thinned = rows(store, jid).await.first().map(|row| row.thinned);
        forms.push(thinned.map_or("gone", |thinned| if thinned { "thin" } else { "whole" }));
    }
    forms.join(" ")
}

async fn the_least_useful_goes_first_when_space_is_short(store: Store) {
    // By a person, scheduled with a failure, with a change, and clean: two days ago, and just now.
    let kinds = [(false, 0, 0), (true, 1, 0), (true, 0, 1), (true, 0, 0)];
    let jids = [48.4, 48.3, 48.2, 48.1, 0.4, 0.3, 0.2, 0.1].map(hours_ago);
    for (jid, (scheduled, failed, changed)) in jids.iter().zip(kinds.into_iter().cycle()) {
        save_run(&store, jid, scheduled, &[("a", failed, changed)]).await;
    }
    let failure = read(&store, &jids[1]).await.remove(0).unwrap();
    for expected in [
        "whole thin whole whole whole whole whole whole",
        "whole thin thin whole whole whole whole whole",
        "whole thin thin thin whole whole whole whole",
        "whole thin thin gone whole whole whole whole",
        "thin thin thin gone whole whole whole whole",
        "thin thin thin gone whole thin whole whole",
        "thin thin thin gone whole thin thin whole",
        "thin thin thin gone whole thin thin thin",
        "thin thin thin gone whole thin thin gone",
        "thin thin thin gone thin thin thin gone",
        "gone thin thin gone thin thin thin gone",
    ] {
        let bytes = store.history_bytes().await.unwrap() as u64 - 1;
        let retention = Retention { age: Duration::from_secs(1 << 30), bytes };
        let cuts = store.sweep_history(retention, &at_time(now())).await.unwrap();
        assert_eq!(forms(&store, &jids).await, expected);
        assert_eq!(cuts.thinned + cuts.routine_dropped + cuts.others_dropped, 1);
        assert_eq!(cuts.others_dropped == 1, expected.starts_with("gone"));
    }
    let thin = rows(&store, &jids[1]).await.remove(0);
    let whole = crate::json::parse(&failure).unwrap();
    let first_state: Value = whole.as_object().unwrap().clone().into_iter().take(1).collect();
    assert_eq!(thin.return_json, Some(first_state.to_string()));
    assert_eq!(thin.states.map(|counts| (counts.total, counts.failed)), Some((300, 1)));
    assert_eq!(templates(&store).await, [""; 0]);
    let floor = store.history_floor().await.unwrap();
    assert_eq!([floor.jid, floor.routine_jid], [jids[0].to_string(), jids[7].to_string()]);
}

async fn no_dictionary_keeps_a_deleted_jobs_text(store: Store) {
    let [deleted, other] = [0.2, 0.1].map(hours_ago);
    let planted = run_row("a", &highstate("PLANTED", 0, 0));
    let deleted_job = job(deleted.as_str(), "state.apply");
    store.save_job(&deleted_job, true, std::slice::from_ref(&planted)).await.unwrap();
    let saved = save_run(&store, &other, false, &[("a", 0, 0), ("b", 0, 0)]).await;
    let has_planted = async |store: &Store| templates(store).await.concat().contains("PLANTED");
    assert!(has_planted(&store).await);
    let [whole, bare] =
        [JobData::Included, JobData::LeftOut].map(|it| (TempDir::new().unwrap(), it));
    for (folder, job_data) in [&whole, &bare] {
        store.back_up(&folder.path().join(FILE), *job_data).await.unwrap();
    }
    let bare = Store::open(bare.0.path(), None).await.unwrap();
    assert_eq!((templates(&bare).await, read(&bare, &other).await), (vec![], vec![None, None]));

    store.delete_job_data(deleted.as_str()).await.unwrap();
    assert!(store.replace_retired_dictionaries().await.unwrap());
    store
        .save_job(&deleted_job, false, &[ResultRow { minion: "b".into(), ..planted }])
        .await
        .unwrap();
    assert!(!has_planted(&store).await);
    assert_eq!(read(&store, &deleted).await, [None, None]);
    assert_eq!(read(&store, &other).await, saved);

    store.restore(&whole.0.path().join(FILE), false).await.unwrap();
    store.replace_retired_dictionaries().await.unwrap();
    assert!(!has_planted(&store).await);
    assert_eq!(read(&store, &other).await, saved);
}

async fn a_save_survives_the_loss_of_a_cached_dictionary(store: Store) {
    save_run(&store, &hours_ago(0.2), true, &[("a", 0, 0)]).await;
    // As another gateway's sweep would.
    for table in ["jobs", "return_dictionaries"] {
        sql(format!("DELETE FROM {table}")).run(&store.database).await.unwrap();
    }
    let jid = hours_ago(0.1);
    let saved = save_run(&store, &jid, true, &[("a", 0, 0)]).await;
    assert_eq!(read(&store, &jid).await, saved);
}

/// Writes a job as 0.1.0 did.
async fn save_as_released(store: &Store, jid: &Jid, returns: &[String]) {
    let bytes: usize = returns.iter().map(String::len).sum();
    let insert = sql("INSERT INTO jobs (jid, kind, function, call_json, user_name, done, confirmed,
        warnings_json, recorded_at, bytes) VALUES ($1, 'minion', 'state.apply', '{}', 'ann', TRUE, TRUE, '[]', $2, $3)");
    insert
        .bind(jid.as_str())
        .bind(now())
        .bind(bytes as i64 + 1024)
        .run(&store.database)
        .await
        .unwrap();
    for (minion, json) in ["a", "b", "c"].into_iter().zip(returns) {
        let insert =
            sql("INSERT INTO results (jid, minion, outcome, truncated, updated_at, return_json)
            VALUES ($1, $2, 'succeeded', FALSE, $3, $4)");
        insert
            .bind(jid.as_str())
            .bind(minion)
            .bind(now())
            .bind(json)
            .run(&store.database)
            .await
            .unwrap();
    }
}

async fn old_returns_are_read_before_during_and_after_their_conversion(store: Store) {
    let jids = [0.4, 0.3, 0.2, 0.1].map(hours_ago);
    let returns = [highstate("a", 0, 1).to_string(), "true".into(), noise(2000)];
    for jid in &jids {
        save_as_released(&store, jid, &returns).await;
    }
    let expect_all = async || {
        for jid in &jids {
            assert_eq!(read(&store, jid).await, returns.clone().map(Some));
            assert_eq!(rows(&store, jid).await[0].states.map(|counts| counts.changed), Some(1));
        }
    };
    expect_all().await;
    let retention = Retention { age: Duration::from_secs(1 << 30), bytes: 100_000 };
    assert_eq!(store.sweep_history(retention, &at_time(now())).await.unwrap(), SizeCuts::default());
    // Dropping the future rolls its open transaction back, as a kill does.
    for polls in [10, 20, 40] {
        let mut converting = std::pin::pin!(store.convert_returns());
        for _ in 0..polls {
            if futures_util::poll!(&mut converting).is_ready() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    expect_all().await;
    store.convert_returns().await.unwrap();
    expect_all().await;
    assert!(store.history_bytes().await.unwrap() < 40_000);
    assert_eq!(store.convert_returns().await.unwrap(), 0);
}

#[tokio::test]
async fn the_file_shrinks_when_its_jobs_go() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), None).await.unwrap();
    let size = || fs::metadata(folder.path().join(FILE)).unwrap().len();
    store.erase_deleted(Rebuild::Never).await.unwrap();
    let empty = size();
    let large = ResultRow { return_json: Some(noise(100_000)), ..result("a", "failed") };
    for jid in 10..60 {
        store
            .save_job(&job(&jid.to_string(), "a.b"), true, std::slice::from_ref(&large))
            .await
            .unwrap();
    }
    store.erase_deleted(Rebuild::Never).await.unwrap();
    assert!(size() > 5_000_000);
    let retention = Retention { age: Duration::from_secs(600), bytes: 500_000 };
    store.sweep_history(retention, &at_time(now())).await.unwrap();
    store.shrink().await.unwrap();
    assert!(size() < empty + 550_000, "{} of which {empty} are the tables", size());
}

#[tokio::test]
async fn thinning_frees_pages_of_the_file() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), None).await.unwrap();
    let Database::Sqlite(file) = &store.database else { unreachable!() };
    let empty = file.used_bytes().await.unwrap();
    let row = [run_row("a", &highstate("a", 0, 0))];
    let jids: Vec<_> = (0..40).map(|_| Jid::generate()).collect();
    for jid in &jids {
        store.save_job(&job(jid.as_str(), "state.apply"), true, &row).await.unwrap();
    }
    let whole = file.used_bytes().await.unwrap() - empty;
    for jid in &jids {
        store.thin_job(jid.as_str()).await.unwrap();
    }
    let thinned = file.used_bytes().await.unwrap() - empty;
    assert!(thinned < whole / 3, "{thinned} of {whole}");
}
