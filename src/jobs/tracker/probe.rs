//! Questions that the gateway itself puts to minions. They need no approval: only those that
//! carry out a recorded cancel change anything.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::follow::Plan;
use super::resources::Route;
use crate::jobs::{Job, Jobs, LiveJobGuard};
use crate::model::{Invocation, Jid, Map, Target, Work, as_list};
use crate::salt::minion_queue::JobFiles;
use crate::salt::wire::markers::{FIND_JOB, KILL_JOB};
use crate::salt::{Authority, CommandError, MasterFiles, Publish, Published};

const USER: &str = "saltgate";
const FIND_RETURN: &str = "saltutil.find_cached_job";
const MATCH: &str = "match.compound";
const FIND_PROCESS: &str = "ps.pgrep";
const SETTING: &str = "config.get";
const FIND_FILES: &str = "file.find";
const FIND_RUNNING: &str = "saltutil.is_running";
const FUNCTIONS: [&str; 8] =
    [FIND_JOB, FIND_RETURN, MATCH, FIND_PROCESS, SETTING, FIND_FILES, FIND_RUNNING, KILL_JOB];
/// How long to wait for a minion with no cached data to confirm a match.
const MATCH_WAIT: Duration = Duration::from_secs(5);

/// Whether this event or load is of a probe, ours or that of Salt's own client.
pub(in crate::jobs) fn is_probe(fields: &Value) -> bool {
    let functions = as_list(&fields["fun"]);
    let may_be_ours = match fields.get("user") {
        Some(user) => user == USER || *user == format!("sudo_{USER}"),
        // A return that a syndic forwards has no user. One of `salt-call` or a schedule has a target.
        None => fields.get("tgt").is_none(),
    };
    let is_question = |function: &Value| FUNCTIONS.iter().any(|name| function == name);
    fields["fun"] == FIND_JOB || (may_be_ours && functions.iter().all(is_question))
}

/// When a silent minion was first probed, and when last.
#[derive(Clone, Copy)]
pub(in crate::jobs) struct Unanswered {
    pub first: Instant,
    pub last: Instant,
}

/// All that a probe can ask. Each is a job of its own: while a list of functions runs on a minion,
/// a state run that starts there fails in Salt's check for other state runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::jobs) enum Question {
    IsRunning(Jid),
    HasCachedReturn(Jid),
    /// With the words of a compound target.
    Matches(Vec<String>),
    /// A minion and its resources have a process each, but one record of the job between them,
    /// which the first to end removes. The others are then found only by their titles.
    HasProcess(Jid),
    Cachedir,
    JobFiles {
        cachedir: String,
        jid: Jid,
    },
    StateRuns,
    Kill(Jid),
    RemoveStaleQueueLock {
        cachedir: String,
    },
}

impl Question {
    /// `None` for a target that the gateway can match by itself.
    pub fn matches(target: Option<&Target>) -> Option<Self> {
        target
            .filter(|target| !target.matcher().reads_ids_only())?
            .data_words()
            .ok()
            .map(Self::Matches)
    }

    pub fn invocation(&self) -> Invocation {
        let (function, arg): (_, Value) = match self {
            Self::IsRunning(jid) => (FIND_JOB, jid.as_str().into()),
            Self::HasCachedReturn(jid) => (FIND_RETURN, jid.as_str().into()),
            Self::Matches(words) => (MATCH, words.clone().into()),
            Self::HasProcess(jid) => {
                let title = format!("ProcessPayload(jid={jid})");
                let arg = vec![title.into(), json!({"__kwarg__": true, "full": true})];
                return Invocation { function: FIND_PROCESS.into(), arg };
            }
            Self::Cachedir => (SETTING, "cachedir".into()),
            Self::JobFiles { cachedir, jid } => (FIND_FILES, JobFiles::listing(cachedir, jid)),
            Self::StateRuns => (FIND_RUNNING, "state.*".into()),
            Self::Kill(jid) => (KILL_JOB, jid.as_str().into()),
            Self::RemoveStaleQueueLock { cachedir } => {
                (FIND_FILES, JobFiles::removing_stale_lock(cachedir))
            }
        };
        Invocation { function: function.into(), arg: vec![arg] }
    }
}

pub(in crate::jobs) struct Probe {
    listening: LiveJobGuard,
    question: Question,
    /// Set where resources are asked.
    route: Option<Route>,
    taken: usize,
}

impl Probe {
    /// The answers that have come since the last call.
    pub fn take_answers(&mut self) -> Vec<(String, Value)> {
        let fresh = self.listening.job.settled(self.taken);
        self.taken += fresh.len();
        let answers =
            fresh.into_iter().filter_map(|(minion, result)| Some((minion, result.value()?)));
        match &mut self.route {
            Some(route) => answers
                .flat_map(|(minion, value)| route.hand_out(&minion, &self.question, &value))
                .collect(),
            None => answers.collect(),
        }
    }

    pub fn job(&self) -> &Job {
        &self.listening.job
    }

    /// Waits for an unread answer. False when no more will come.
    pub async fn has_more(&self) -> bool {
        !self.listening.job.next_settled(self.taken).await.is_empty()
    }
}

/// The accepted minions that may match although the master has no data to tell.
pub(super) fn undecided(files: &MasterFiles, target: &Target) -> io::Result<Vec<String>> {
    if target.matcher().reads_ids_only() || !files.minion_data().is_in_files() {
        return Ok(Vec::new());
    }
    let mut minions = files.accepted_for(target.matcher())?.undecided(target.matcher())?;
    minions.retain(|id| !files.is_syndic(id));
    Ok(minions)
}

impl Jobs {
    /// Asks these minions, and for a resource the minion that manages it.
    pub(in crate::jobs) async fn probe(
        self: &Arc<Self>,
        minions: &[String],
        question: Question,
        time_limit: Duration,
    ) -> Result<Probe, CommandError> {
        let route = self.route(minions).await;
        let recipients = route.as_ref().map_or_else(|| minions.to_vec(), Route::recipients);
        Ok(Probe { route, ..self.probe_minions(&recipients, question, time_limit).await? })
    }

    /// Probes these minions, and marks each as unanswered until it returns something.
    async fn probe_minions(
        self: &Arc<Self>,
        minions: &[String],
        question: Question,
        time_limit: Duration,
    ) -> Result<Probe, CommandError> {
        let now = Instant::now();
        for minion in minions {
            self.unanswered
                .lock()
                .entry(minion.clone())
                .or_insert(Unanswered { first: now, last: now })
                .last = now;
        }
        let sent = self.send_probe(&Target::list(minions.to_vec()), question, time_limit).await;
        match &sent {
            Ok(probe) => probe.job().set_forecast(Published::default(), minions),
            // Lock for each minion, not for the loop, since the bus reader takes this lock too.
            Err(_) => {
                for minion in minions {
                    self.unanswered.lock().remove(minion);
                }
            }
        }
        sent
    }

    pub(in crate::jobs) async fn send_probe(
        self: &Arc<Self>,
        target: &Target,
        question: Question,
        time_limit: Duration,
    ) -> Result<Probe, CommandError> {
        let work = Work::One(question.invocation());
        let listening = self.listen(Job::new(Jid::generate(), None));
        let kwargs = Map::from_iter([("nocache".to_owned(), true.into())]);
        let publish = Publish {
            jid: &listening.job.jid,
            target,
            work: &work,
            returners: "",
            kwargs,
            timeout: time_limit,
        };
        self.master.publish(publish, Authority::Gateway { user: USER }).await?;
        Ok(Probe { listening, question, route: None, taken: 0 })
    }

    pub(in crate::jobs) async fn undecided(&self, target: &Target) -> io::Result<Vec<String>> {
        if target.matcher().reads_ids_only() {
            return Ok(Vec::new());
        }
        let target = target.clone();
        self.master.files(move |files| undecided(files, &target)).await?
    }

    /// Those of `minions` that say that they match the target.
    pub(in crate::jobs) async fn ask_who_matches(
        self: &Arc<Self>,
        plan: &Plan,
        mut minions: Vec<String>,
    ) -> Vec<String> {
        // Skip minions that have long ignored probes. Otherwise a key whose minion never connected
        // would delay every grain target.
        minions.retain(|minion| {
            self.unanswered
                .lock()
                .get(minion)
                .is_none_or(|asked| asked.first.elapsed() < MATCH_WAIT)
        });
        let Some(question) =
            Question::matches(plan.target.as_ref()).filter(|_| !minions.is_empty())
        else {
            return Vec::new();
        };
        let Ok(mut probe) = self.probe(&minions, question, MATCH_WAIT).await else {
            return Vec::new();
        };
        let _ = timeout(MATCH_WAIT, probe.listening.job.done()).await;
        let asked: HashSet<_> = minions.into_iter().collect();
        let answers = probe.take_answers().into_iter();
        answers
            .filter(|(minion, answer)| answer == true && asked.contains(minion))
            .map(|(minion, _)| minion)
            .collect()
    }
}
