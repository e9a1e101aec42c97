//! Finds out whether a minion still has a job: as a process, or in one of its queues.
//!
//! A minion queues a job as a file, with no process: a state run that waits for another, or any
//! job while the minion is at a limit. `saltutil.find_job` looks for those files in a folder where
//! they no longer are, so the gateway lists them itself.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::probe::Question;
use super::prober::{Ask, NoAnswer};
use crate::background::boxed;
use crate::jobs::MinionResult;
use crate::model::{Jid, Outcome};
use crate::salt::minion_queue::{JobFiles, Queue};

/// How many times to look for a job that keeps moving between the queue and a process.
const LOOKS: usize = 3;

pub(in crate::jobs) enum Location {
    /// It is `running`, or `pending` in a queue.
    Found(MinionResult),
    Absent {
        /// Whether a process held the lock of the minion's queues, or died with it.
        is_queue_locked: bool,
    },
}

pub(in crate::jobs) struct Locator<A> {
    pub prober: A,
    jid: Jid,
    is_state_run: bool,
    /// Each minion's `cachedir`; `None` if its files cannot be listed.
    cachedirs: Mutex<HashMap<String, Option<String>>>,
}

/// The result for an answer of `saltutil.find_job` that shows the job.
pub(in crate::jobs) fn found(answer: &Value) -> Option<MinionResult> {
    let process = answer.as_object().filter(|process| !process.is_empty())?;
    if let Some(queue) = answer["queue_type"].as_str().and_then(Queue::named) {
        return Some(MinionResult::queued(queue, None));
    }
    Some(running(process.get("pid").and_then(Value::as_u64)))
}

fn running(pid: Option<u64>) -> MinionResult {
    let reason = "The minion says that the job's process is running.";
    MinionResult { pid, ..MinionResult::without_return(Outcome::Running, reason) }
}

impl<A: Ask + Sync> Locator<A> {
    pub fn new(prober: A, jid: Jid, is_state_run: bool) -> Self {
        Self { prober, jid, is_state_run, cachedirs: Mutex::default() }
    }

    /// Asks for the job's process.
    pub async fn find_job(&self, minion: &str) -> Result<Option<MinionResult>, NoAnswer> {
        let answer = self.prober.ask(minion, Question::IsRunning(self.jid.clone())).await?;
        // An answer that is an error, as in a blackout, counts as no answer.
        if answer.is_object() { Ok(found(&answer)) } else { Err(NoAnswer::Silent) }
    }

    /// Looks for the job on a minion that has just reported no process for it, or has killed it.
    pub async fn locate(&self, minion: &str) -> Result<Location, NoAnswer> {
        boxed(async move {
            let location = self.locate_by_files(minion).await?;
            if matches!(location, Location::Absent { .. }) && self.prober.has_resources(minion) {
                let pids =
                    self.ask_if_allowed(minion, Question::HasProcess(self.jid.clone())).await?;
                if let Some(pid) = pids[0].as_u64() {
                    return Ok(Location::Found(running(Some(pid))));
                }
            }
            Ok(location)
        })
        .await
    }

    async fn locate_by_files(&self, minion: &str) -> Result<Location, NoAnswer> {
        let mut is_queue_locked = false;
        for _ in 0..LOOKS {
            let Some(files) = self.job_files(minion).await? else {
                return self.guess_from_state_runs(minion).await;
            };
            is_queue_locked = files.is_locked;
            if let Some(queue) = files.queue {
                let ahead = match queue {
                    Queue::State => self.state_runs(minion).await.unwrap_or_default(),
                    Queue::Job => Vec::new(),
                };
                let ahead = ahead.iter().find(|jid| **jid != self.jid);
                return Ok(Location::Found(MinionResult::queued(queue, ahead)));
            }
            if !files.has_proc_file {
                break;
            }
            // Either the job has just started, or a killed process left its proc file. `find_job`
            // finds the first, and removes the second.
            if let Some(result) = self.find_job(minion).await? {
                return Ok(Location::Found(result));
            }
        }
        Ok(Location::Absent { is_queue_locked })
    }

    /// Removes the lock of the minion's queues if its holder is long dead.
    pub async fn remove_stale_lock(&self, minion: &str) -> Result<(), NoAnswer> {
        let Some(cachedir) = self.cachedir(minion).await? else { return Ok(()) };
        self.prober.ask(minion, Question::RemoveStaleQueueLock { cachedir }).await.map(drop)
    }

    /// `Null` for a question that the master forbids.
    async fn ask_if_allowed(&self, minion: &str, question: Question) -> Result<Value, NoAnswer> {
        match self.prober.ask(minion, question).await {
            Err(NoAnswer::Refused) => Ok(Value::Null),
            answer => answer,
        }
    }

    async fn cachedir(&self, minion: &str) -> Result<Option<String>, NoAnswer> {
        if let Some(known) = self.cachedirs.lock().get(minion) {
            return Ok(known.clone());
        }
        let answer = self.ask_if_allowed(minion, Question::Cachedir).await?;
        let cachedir = JobFiles::cachedir(&answer).map(String::from);
        self.cachedirs.lock().insert(minion.into(), cachedir.clone());
        Ok(cachedir)
    }

    async fn job_files(&self, minion: &str) -> Result<Option<JobFiles>, NoAnswer> {
        let Some(cachedir) = self.cachedir(minion).await? else { return Ok(None) };
        let question = Question::JobFiles { cachedir, jid: self.jid.clone() };
        Ok(JobFiles::read(&self.ask_if_allowed(minion, question).await?, &self.jid))
    }

    async fn state_runs(&self, minion: &str) -> Result<Vec<Jid>, NoAnswer> {
        let answer = self.ask_if_allowed(minion, Question::StateRuns).await?;
        let runs = answer.as_array().into_iter().flatten();
        Ok(runs.filter_map(|run| Jid::parse(run["jid"].as_str()?)).collect())
    }

    /// The fallback if the queue cannot be listed: a state run counts as queued while another runs.
    async fn guess_from_state_runs(&self, minion: &str) -> Result<Location, NoAnswer> {
        let runs = if self.is_state_run { self.state_runs(minion).await? } else { Vec::new() };
        let result = match runs.iter().find(|jid| **jid != self.jid) {
            Some(other) => Some(MinionResult::without_return(
                Outcome::Pending,
                format!(
                    "It may be queued behind the state run {other}: the minion has no process for it, and its queue cannot be listed."
                ),
            )),
            None => self.find_job(minion).await?,
        };
        Ok(result.map_or(Location::Absent { is_queue_locked: false }, Location::Found))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use serde_json::json;

    use super::super::prober::Answer;
    use super::*;

    const JID: &str = "20260102030405000002";
    const OTHER: &str = "20260102030405000001";

    /// Each function that must be asked, in order, with its answer.
    struct Script(Mutex<VecDeque<(&'static str, Answer)>>);

    impl Ask for Script {
        fn has_resources(&self, _: &str) -> bool {
            false
        }

        async fn ask(&self, _: &str, question: Question) -> Answer {
            let (function, answer) = self.0.lock().pop_front().unwrap();
            assert_eq!(question.invocation().function, function);
            answer
        }
    }

    async fn locate(is_state_run: bool, script: Vec<(&'static str, Answer)>) -> String {
        let script = Script(Mutex::new(script.into()));
        let locator = Locator::new(script, Jid::parse(JID).unwrap(), is_state_run);
        let location = locator.locate("web1").await;
        assert!(locator.prober.0.lock().is_empty());
        match location {
            Ok(Location::Found(result)) => {
                format!("{}: {}", result.outcome.name(), result.reason.unwrap())
            }
            Ok(Location::Absent { is_queue_locked }) => format!("absent, lock {is_queue_locked}"),
            Err(why) => format!("{why:?}"),
        }
    }

    fn cachedir() -> (&'static str, Answer) {
        ("config.get", Ok(json!("/var/cache/salt/minion")))
    }

    fn files(names: &[&str]) -> (&'static str, Answer) {
        let path = |name: &&str| format!("/var/cache/salt/minion/{}", name.replace("JID", JID));
        ("file.find", Ok(names.iter().map(path).collect()))
    }

    fn state_run(jid: &str) -> (&'static str, Answer) {
        ("saltutil.is_running", Ok(json!([{"jid": jid, "fun": "state.highstate"}])))
    }

    fn no_process() -> (&'static str, Answer) {
        ("saltutil.find_job", Ok(json!({})))
    }

    const QUEUED: &str = "queues/salt/state_queue/queued_1_JID.p";

    #[tokio::test]
    async fn a_queued_run_names_what_it_waits_for() {
        let told = locate(true, vec![cachedir(), files(&[QUEUED]), state_run(OTHER)]).await;
        assert!(told.starts_with("pending: ") && told.contains(OTHER), "{told}");
    }

    #[tokio::test]
    async fn a_queued_run_stays_pending_between_two_others() {
        for runs in [Ok(json!([])), Err(NoAnswer::Silent)] {
            let script = vec![cachedir(), files(&[QUEUED]), ("saltutil.is_running", runs)];
            assert!(locate(true, script).await.starts_with("pending: It is queued"));
        }
    }

    #[tokio::test]
    async fn any_job_can_wait_for_a_free_process() {
        let script = vec![cachedir(), files(&["queues/salt/job_queue/queued_1_JID.p"])];
        assert!(locate(false, script).await.contains("process_count_max"));
    }

    #[tokio::test]
    async fn a_job_that_moves_between_the_looks_is_not_missed() {
        let started = ("saltutil.find_job", Ok(json!({"pid": 7})));
        let told = locate(true, vec![cachedir(), files(&["proc/JID"]), started]).await;
        assert!(told.starts_with("running"), "{told}");

        let script = vec![
            cachedir(),
            files(&["proc/JID"]),
            no_process(),
            files(&[QUEUED]),
            state_run(OTHER),
        ];
        assert!(locate(true, script).await.starts_with("pending"));
    }

    #[tokio::test]
    async fn a_killed_job_is_absent_although_another_state_run_goes_on() {
        let lock = files(&["queues/salt/queue.lock"]);
        let script = vec![cachedir(), files(&["proc/JID"]), no_process(), lock];
        assert_eq!(locate(true, script).await, "absent, lock true");
    }

    #[tokio::test]
    async fn silence_is_never_taken_for_an_empty_queue() {
        for why in [NoAnswer::Silent, NoAnswer::NotSent] {
            assert_eq!(locate(true, vec![("config.get", Err(why))]).await, format!("{why:?}"));
            let script = vec![cachedir(), ("file.find", Err(why))];
            assert_eq!(locate(true, script).await, format!("{why:?}"));
        }
    }

    #[tokio::test]
    async fn without_a_listing_another_state_run_keeps_it_pending() {
        let unavailable = Ok(json!("'file.find' is not available."));
        for listing in [Err(NoAnswer::Refused), unavailable] {
            let script = vec![cachedir(), ("file.find", listing.clone()), state_run(OTHER)];
            assert!(locate(true, script).await.starts_with("pending: It may be queued"));
            let script = vec![cachedir(), ("file.find", listing), no_process()];
            assert_eq!(locate(false, script).await, "absent, lock false");
        }
        let blackout = || Ok(json!("ERROR: Minion in blackout mode."));
        let script = vec![("config.get", blackout()), ("saltutil.find_job", blackout())];
        assert_eq!(locate(false, script).await, "Silent");
        let error = ("config.get", Ok(json!("'config.get' is not available.")));
        assert!(locate(true, vec![error, state_run(OTHER)]).await.starts_with("pending"));
    }

    #[test]
    fn find_job_itself_may_report_a_queue() {
        let answer = json!({"jid": JID, "pid": 0, "queued": true, "queue_type": "state_queue"});
        assert_eq!(found(&answer).unwrap().outcome, Outcome::Pending);
    }
}
