//! State runs in a short notation, for tests of the fleet's status.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::status::{Returns, RunReport};
use crate::model::{Jid, JobSpec, Outcome, StateRun};
use crate::store::{JobRow, Precedence, ResultRow, Store};

/// A return with a state for each word: `a` is unchanged, `a+` changed, `a?` would change, `a!`
/// failed, and `a^` failed through a requisite.
pub(crate) fn states(words: &str) -> Value {
    let states = words.split_whitespace().enumerate().map(|(number, word)| {
        let id = word.trim_end_matches(['+', '?', '!', '^']);
        let (result, comment, changes) = match &word[id.len()..] {
            "+" => (json!(true), "updated", json!({"diff": format!("+{id}")})),
            "?" => (json!(null), "would be updated", json!({"diff": format!("+{id}")})),
            "!" => (json!(false), "no source", json!({})),
            "^" => (json!(false), "One or more requisite failed: app.x", json!({})),
            _ => (json!(true), "in the correct state", json!({})),
        };
        let fields = json!({
            "result": result, "comment": comment, "changes": changes, "name": format!("/etc/{id}"),
            "__id__": id, "__sls__": "app", "__run_num__": number,
        });
        (format!("file_|-{id}_|-/etc/{id}_|-managed"), fields)
    });
    states.collect()
}

/// A call as on the command line, such as `state.apply app test=True`. After `@` comes the name of
/// a schedule.
pub(crate) fn call(line: &str) -> JobSpec {
    let (line, schedule) = line.split_once('@').map_or((line, None), |(line, it)| (line, Some(it)));
    let mut words = line.split_whitespace();
    let mut spec = JobSpec::minion_job(
        &json!({"fun": words.next(), "arg": Vec::from_iter(words), "tgt": "*", "user": "root"}),
    );
    spec.call.schedule = schedule.map(String::from);
    spec
}

pub(crate) fn seconds_ago(seconds: i64) -> Jid {
    let now = Timestamp::now().as_microsecond();
    Jid::at(Timestamp::from_microsecond(now - seconds * 1_000_000).unwrap())
}

pub(crate) fn job_row(jid: &Jid, spec: &JobSpec) -> JobRow {
    JobRow { done: true, ..spec.to_row(jid) }
}

pub(crate) fn result_row(spec: &JobSpec, minion: &str, value: &Value) -> ResultRow {
    let states = StateRun::parse(value).map(|run| run.counts());
    let has_failed = states.is_none_or(|counts| counts.failed > 0);
    ResultRow {
        master: None,
        minion: minion.into(),
        outcome: if has_failed { Outcome::Failed } else { Outcome::Succeeded },
        reason: None,
        retcode: None,
        pid: None,
        truncated: false,
        return_json: Some(value.to_string()),
        states,
        thinned: false,
        precedence: Precedence::Normal,
        reports: RunReport::all_of(spec, &Returns::Value(value)),
    }
}

/// Stores a finished job, with each minion's [`states`].
pub(crate) async fn save_states(store: &Store, jid: &Jid, line: &str, minions: &[(&str, &str)]) {
    let spec = call(line);
    let rows = minions.iter().map(|(minion, words)| result_row(&spec, minion, &states(words)));
    store.save_job(&job_row(jid, &spec), true, &Vec::from_iter(rows)).await.unwrap();
}
