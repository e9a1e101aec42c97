//! A minion of the fake master. It answers probes as Salt's does, and runs other jobs by a script.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{FakeMaster, PUBLISHER, mark_of};
use crate::model::as_list;

const CACHEDIR: &str = "/var/cache/salt/minion";
const PID: u64 = 4242;

/// How a minion runs the job with one mark. By default it succeeds at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Script {
    /// Before the job has a process, so that no probe finds it.
    pub start_delay: Duration,
    /// It ends sooner if it is let go.
    pub duration: Duration,
    pub retcode: i64,
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// The minion never gets the job.
    Publish,
    /// The job's process dies before its end.
    Process,
    /// The return reaches the job cache, and not the bus.
    ReturnEvent,
}

impl Script {
    pub fn lasting(seconds: u64) -> Self {
        Self { duration: Duration::from_secs(seconds), ..Self::default() }
    }

    /// It runs until it is let go.
    pub fn held() -> Self {
        Self::lasting(30 * 86_400)
    }

    pub fn failing() -> Self {
        Self { retcode: 1, ..Self::default() }
    }

    pub fn losing(loss: Loss) -> Self {
        Self { loss: Some(loss), ..Self::default() }
    }
}

struct Process {
    load: Value,
    killed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// By mark.
    scripts: HashMap<String, Script>,
    answers: HashMap<String, Value>,
    released: HashMap<String, CancellationToken>,
    /// By jid.
    processes: IndexMap<String, Process>,
    state_queue: VecDeque<Value>,
    /// What a frozen minion has yet to read.
    unread: Option<Vec<Value>>,
    is_stopped: bool,
    /// The mark of each run that began, and of each that reached its end.
    begun: Vec<String>,
    ended: Vec<String>,
}

pub(crate) struct FakeMinion {
    id: String,
    masters: Mutex<Vec<Weak<FakeMaster>>>,
    state: Mutex<State>,
}

fn is_state_run(load: &Value) -> bool {
    load["fun"].as_str().is_some_and(|function| function.starts_with("state."))
}

impl State {
    fn state_runs(&self) -> impl Iterator<Item = &Value> {
        self.processes.values().map(|process| &process.load).filter(|load| is_state_run(load))
    }

    /// What `file.find` lists of the jobs whose jid is in `pattern`.
    fn job_files(&self, pattern: &str) -> Vec<String> {
        let running = self.processes.keys().map(|jid| (jid.as_str(), format!("proc/{jid}")));
        let queued = self.state_queue.iter().filter_map(|load| load["jid"].as_str());
        let queued = queued.map(|jid| (jid, format!("queues/salt/state_queue/queued_1_{jid}.p")));
        let wanted = running.chain(queued).filter(|(jid, _)| pattern.contains(jid));
        wanted.map(|(_, path)| format!("{CACHEDIR}/{path}")).collect()
    }

    /// `None` for a job that is no probe.
    fn answer_probe(&self, load: &Value) -> Option<Value> {
        let argument = &load["arg"][0];
        let jid = argument.as_str().unwrap_or_default();
        let record = |load: &Value| json!({"jid": load["jid"], "fun": load["fun"], "pid": PID});
        Some(match load["fun"].as_str()? {
            "saltutil.find_job" => self.processes.get(jid).map_or(json!({}), |it| record(&it.load)),
            "saltutil.find_cached_job" => "Local jobs cache directory not found".into(),
            "saltutil.is_running" => self.state_runs().map(record).collect(),
            "config.get" => CACHEDIR.into(),
            "file.find" => self.job_files(argument["regex"].as_str().unwrap_or_default()).into(),
            "saltutil.kill_job" => match self.processes.get(jid) {
                Some(process) => {
                    process.killed.cancel();
                    format!("Signal 9 sent to job {jid} at pid {PID}").into()
                }
                None => "".into(),
            },
            _ => return None,
        })
    }
}

impl FakeMinion {
    pub(super) fn start(id: &str, master: Weak<FakeMaster>) -> Arc<Self> {
        Arc::new(Self { id: id.into(), masters: vec![master].into(), state: Mutex::default() })
    }

    pub(super) fn add_master(&self, master: &Arc<FakeMaster>) {
        self.masters.lock().push(Arc::downgrade(master));
    }

    pub fn script(&self, mark: &str, script: Script) {
        self.state.lock().scripts.insert(mark.into(), script);
    }

    /// What a job with this mark returns from now on, unless it is a state run.
    pub fn answer(&self, mark: &str, value: Value) {
        self.state.lock().answers.insert(mark.into(), value);
    }

    /// Lets the job with this mark end, now or as soon as it begins.
    pub fn let_go(&self, mark: &str) {
        self.state.lock().released.entry(mark.into()).or_default().cancel();
    }

    /// Kills the job's process, as the kernel might, without a word to the master.
    pub fn kill_process(&self, jid: &str) {
        self.state.lock().processes[jid].killed.cancel();
    }

    /// It reads nothing until it thaws, and then all that was published meanwhile.
    pub fn freeze(&self) {
        self.state.lock().unread.get_or_insert_default();
    }

    pub fn thaw(self: &Arc<Self>) {
        let unread = self.state.lock().unread.take();
        unread.into_iter().flatten().for_each(|load| self.receive(load));
    }

    /// A stopped minion never gets what is published meanwhile.
    pub fn set_stopped(&self, is_stopped: bool) {
        self.state.lock().is_stopped = is_stopped;
    }

    pub fn times_begun(&self, mark: &str) -> usize {
        self.state.lock().begun.iter().filter(|begun| *begun == mark).count()
    }

    pub fn times_ended(&self, mark: &str) -> usize {
        self.state.lock().ended.iter().filter(|ended| *ended == mark).count()
    }

    pub(super) fn receive(self: &Arc<Self>, load: Value) {
        let mut state = self.state.lock();
        if state.is_stopped {
            return;
        }
        if let Some(unread) = &mut state.unread {
            return unread.push(load);
        }
        if let Some(answer) = state.answer_probe(&load) {
            return self.send_return(&load, answer, 0, true);
        }
        let script = state.scripts.get(mark_of(&load)).copied().unwrap_or_default();
        drop(state);
        if script.loss == Some(Loss::Publish) {
            return;
        }
        if script.start_delay.is_zero() {
            return self.begin(load);
        }
        let minion = Arc::clone(self);
        tokio::spawn(async move {
            sleep(script.start_delay).await;
            minion.begin(load);
        });
    }

    fn begin(self: &Arc<Self>, load: Value) {
        let mut state = self.state.lock();
        if is_state_run(&load) && state.state_runs().next().is_some() {
            if as_list(&load["arg"]).iter().any(|arg| arg["queue"] == true) {
                return state.state_queue.push_back(load);
            }
            let conflict = json!(["The function \"state.apply\" is running as PID 4242"]);
            return self.send_return(&load, conflict, 1, true);
        }
        let mark = mark_of(&load).to_owned();
        let jid = load["jid"].as_str().unwrap().to_owned();
        let script = state.scripts.get(&mark).copied().unwrap_or_default();
        let released = state.released.entry(mark.clone()).or_default().clone();
        let killed = CancellationToken::new();
        state.begun.push(mark.clone());
        state.processes.insert(jid.clone(), Process { load: load.clone(), killed: killed.clone() });
        let minion = Arc::clone(self);
        tokio::spawn(async move {
            // A process takes a moment, so a kill that is read right after the job still meets it.
            sleep(Duration::from_millis(10)).await;
            let running = timeout(script.duration, released.cancelled());
            let has_ended = killed.run_until_cancelled(running).await.is_some();
            let mut state = minion.state.lock();
            state.processes.shift_remove(&jid);
            if has_ended && script.loss != Some(Loss::Process) {
                state.ended.push(mark.clone());
                let is_fired = script.loss != Some(Loss::ReturnEvent);
                let value = state.answers.get(&mark).cloned().unwrap_or("done".into());
                let state = json!({"result": script.retcode == 0, "changes": {}});
                let answer = match is_state_run(&load) {
                    true => json!({"test_|-done_|-done_|-nop": state}),
                    false => value,
                };
                minion.send_return(&load, answer, script.retcode, is_fired);
            }
            let next = is_state_run(&load).then(|| state.state_queue.pop_front()).flatten();
            drop(state);
            if let Some(next) = next {
                minion.begin(next);
            }
        });
    }

    fn send_return(&self, load: &Value, answer: Value, retcode: i64, is_fired: bool) {
        let masters: Vec<_> = self.masters.lock().iter().filter_map(Weak::upgrade).collect();
        if let Some(master) = masters.iter().find(|master| load[PUBLISHER] == master.name()) {
            master.take_return(&self.id, load, answer, retcode, is_fired);
        }
    }
}
