//! Tells whether a runner or wheel call still runs, from its lock or its process.
//!
//! Salt's events name no process, and only 3008 writes a proc file. That file proves nothing by
//! itself: the master removes those of other PID namespaces. So a call has ended only if its
//! process was once seen alive, and is gone.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call_locks::CALLS_FOLDER;
use super::open_folder::OpenFolder;
use super::processes::{self, Process, ProcessId};
use crate::model::{Arguments, Family, Jid};
use crate::salt::MasterFiles;

/// Calls that are looked at within this time share one list of processes.
const LIST_AGE: Duration = Duration::from_secs(1);
/// How long a `salt-run` may take from its start to its call.
const START_UP: SignedDuration = SignedDuration::from_secs(120);
/// The precision of a process's start time.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_millis(100);
/// In the title of a process that Salt has forked for a runner.
const FORKED_RUNNER: &str = "ProcessFunc(";
const LARGEST_SIGHTING: u64 = 1 << 20;
pub(crate) const REACTOR_USER: &str = "Reactor";

#[derive(Debug, PartialEq)]
pub(crate) enum Liveness {
    Running,
    /// With the evidence, as the start of a sentence.
    Ended(String),
    /// Its lock file says so, and whether it succeeded.
    Returned(bool),
    Unknown,
}

/// A call, as its first event tells it.
#[derive(Clone)]
pub(crate) struct WatchedCall {
    pub jid: Jid,
    pub family: Family,
    pub function: String,
    pub user: String,
    /// `None` for a wheel call that a master before 3008 runs in one of its own workers.
    pub arguments: Option<Arguments>,
    /// When the gateway heard of it. An older list of processes may lack it.
    pub since: Instant,
    /// It runs on another peer of the cluster, whose processes cannot be seen from here.
    pub is_on_peer: bool,
    /// The history does not say which peer runs a call, so a process that merely fits is no evidence.
    pub may_be_on_peer: bool,
}

/// The processes that may be running a call. It is kept in a file, so that it survives a restart of
/// the gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Sighting {
    boot_id: String,
    /// Empty once a second call has been found to fit the same `salt-run`.
    processes: Vec<ProcessId>,
    /// Whether it was matched by command line, which an identical call would also match.
    by_command: bool,
}

/// What the gateway knows of the processes of calls that others run.
#[derive(Default)]
pub(crate) struct CallProcesses {
    sightings: HashMap<Jid, Sighting>,
    listed: Option<(Instant, Vec<Process>)>,
}

impl CallProcesses {
    pub fn liveness(&mut self, files: &MasterFiles, call: &WatchedCall) -> io::Result<Liveness> {
        if let Some(lock) = files.call_lock(&call.jid)? {
            let ended =
                "The gateway or the Python worker that ran it has ended, since its lock is free";
            let is_closed = lock.close_if_free()?;
            // Read second, since a call notes its return before it frees the lock.
            return Ok(match lock.notes()?.success {
                Some(success) => Liveness::Returned(success),
                None if is_closed => Liveness::Ended(ended.into()),
                None => Liveness::Running,
            });
        }
        let boot_id = processes::boot_id()?;
        if !self.sightings.contains_key(&call.jid) {
            let stored = files.stored_sighting(&call.jid)?;
            self.sightings.extend(stored.map(|sighting| (call.jid.clone(), sighting)));
        }
        if self.sightings.get(&call.jid).is_some_and(|seen| seen.boot_id != boot_id) {
            return Ok(Liveness::Ended("The master's host has restarted since it began".into()));
        }
        let is_fresh = |(at, _): &(Instant, _)| *at >= call.since && at.elapsed() < LIST_AGE;
        let (at, living) = match self.listed.take().filter(is_fresh) {
            Some(listed) => listed,
            None => (Instant::now(), processes::living(&files.settings().user)?),
        };
        let named = named_by_salt(files, call, &living);
        for jid in self.identify(call, named, &living, &files.settings().user, boot_id) {
            if let Err(error) = files.store_sighting(&jid, &self.sightings[&jid]) {
                tracing::warn!(%jid, %error, "the process of a call could not be noted");
            }
        }
        let liveness = self.judge(&call.jid, &living);
        self.listed = Some((at, living));
        Ok(liveness)
    }

    /// Whether the master has forked for this runner, though no event may have come yet.
    pub fn is_forked(files: &MasterFiles, jid: &Jid) -> io::Result<bool> {
        Ok(!titled(jid, &processes::living(&files.settings().user)?).is_empty())
    }

    /// The files stay for a call that never returned, as evidence for other gateways.
    pub fn forget(&mut self, files: &MasterFiles, jid: &Jid, has_returned: bool) {
        let was_sighted = self.sightings.remove(jid).is_some();
        if self.sightings.is_empty() {
            self.listed = None;
        }
        if has_returned {
            if was_sighted
                && let (Ok(Some(folder)), Ok(name)) =
                    (files.calls_folder(), files.sighting_name(jid))
            {
                folder.remove(&name);
            }
            if let Ok(Some(lock)) = files.call_lock(jid) {
                files.remove_lock_unless_needed(&lock);
            }
        }
    }

    /// Notes the call's processes, and gives the calls whose sighting has changed.
    fn identify(
        &mut self,
        call: &WatchedCall,
        named: Vec<ProcessId>,
        living: &[Process],
        master_user: &str,
        boot_id: String,
    ) -> Vec<Jid> {
        let mut sighting = Sighting { boot_id, processes: named, by_command: false };
        if sighting.processes.is_empty() {
            if call.may_be_on_peer || self.sightings.contains_key(&call.jid) {
                return Vec::new();
            }
            sighting.processes = daemons(call, living);
        }
        if sighting.processes.is_empty() {
            let fitting = salt_runs(call, living, master_user);
            // A `salt-run` makes only one call, so one that is known to belong to another call is
            // excluded.
            let owner = |id: &ProcessId| {
                let is_only = |seen: &Sighting| matches!(seen.processes[..], [one] if one.is(*id));
                self.sightings.iter().find(|(_, seen)| is_only(seen)).map(|(jid, _)| jid.clone())
            };
            sighting.by_command = true;
            sighting.processes = fitting.iter().copied().filter(|id| owner(id).is_none()).collect();
            if sighting.processes.is_empty() {
                // All candidates belong to other calls, so one of those may have been matched
                // wrongly. Clear the ones that were matched by command line.
                let mut disputed: Vec<_> = fitting.iter().filter_map(owner).collect();
                disputed.retain(|jid| match self.sightings.get_mut(jid) {
                    Some(seen) if seen.by_command => {
                        seen.processes.clear();
                        true
                    }
                    _ => false,
                });
                return disputed;
            }
        }
        if let Some(seen) = self.sightings.get(&call.jid) {
            let was_seen = |id: &ProcessId| seen.processes.iter().any(|other| other.is(*id));
            // If Salt names one of several candidate `salt-run`s, keep only that one. Otherwise
            // also keep the known processes that are still alive.
            if !(seen.by_command && sighting.processes.iter().all(was_seen)) {
                let named = sighting.processes.clone();
                let alive = living.iter().map(|process| process.id).filter(was_seen);
                sighting.processes.extend(alive.filter(|id| !named.iter().any(|it| it.is(*id))));
            }
        }
        let before = self.sightings.insert(call.jid.clone(), sighting.clone());
        if before == Some(sighting) { Vec::new() } else { vec![call.jid.clone()] }
    }

    fn judge(&self, jid: &Jid, living: &[Process]) -> Liveness {
        let seen = self.sightings.get(jid).map_or(&[][..], |seen| &seen.processes);
        let goes_on = |process: &&Process| {
            seen.iter().any(|id| process.id.is(*id) || is_left_by(process, *id, living))
        };
        let left: Vec<_> = living.iter().filter(goes_on).collect();
        // A daemon outlives its calls, so only its end proves anything.
        let ends_with_the_call = |process: &&Process| {
            salt_program(process) == Some("salt-run") || process.command.contains(FORKED_RUNNER)
        };
        match seen {
            _ if left.iter().any(ends_with_the_call) => Liveness::Running,
            _ if seen.is_empty() || !left.is_empty() => Liveness::Unknown,
            [one] => Liveness::Ended(format!("Its process, {}, has ended", one.pid)),
            _ => Liveness::Ended("Every process that could have been running it has ended".into()),
        }
    }
}

impl MasterFiles {
    /// The peers of a cluster may share the folder, and hosts number their first namespace alike.
    fn sighting_name(&self, jid: &Jid) -> io::Result<String> {
        let peer = match self.settings().cluster {
            Some(_) => format!(".{}", self.host_id().replace('/', "_")),
            None => String::new(),
        };
        Ok(format!("{jid}.{}{peer}.json", processes::pid_namespace()?))
    }

    fn stored_sighting(&self, jid: &Jid) -> io::Result<Option<Sighting>> {
        let Some(folder) = self.calls_folder()? else { return Ok(None) };
        let stored = folder.read(&self.sighting_name(jid)?, LARGEST_SIGHTING)?;
        Ok(stored.and_then(|(bytes, _)| serde_json::from_slice(&bytes).ok()))
    }

    fn store_sighting(&self, jid: &Jid, sighting: &Sighting) -> io::Result<()> {
        let folder = OpenFolder::open_or_create(&self.settings().cachedir, CALLS_FOLDER)?;
        folder.replace(&self.sighting_name(jid)?, &serde_json::to_vec(sighting)?)
    }

    /// Whether a gateway beside this master has run or seen the call. The job cache has it only
    /// once it has returned.
    pub fn has_call_file(&self, jid: &Jid) -> bool {
        let folder = self.settings().cachedir.join(CALLS_FOLDER);
        folder.join(jid.as_str()).exists()
            || self.sighting_name(jid).is_ok_and(|name| folder.join(name).exists())
    }
}

/// Salt puts the jid in the title of a process that it forks for a runner.
fn titled(jid: &Jid, living: &[Process]) -> Vec<ProcessId> {
    let ending = format!(" jid={jid})");
    let fits = |process: &&Process| process.is_fork && process.command.contains(&ending);
    trusted(living, fits)
}

/// Another account's process is never a call's, whatever its command line says.
fn trusted(living: &[Process], fits: impl Fn(&&Process) -> bool) -> Vec<ProcessId> {
    let trusted = living.iter().filter(|process| process.is_trusted);
    trusted.filter(fits).map(|process| process.id).collect()
}

/// The processes that Salt itself ties to the jid, by a title or a proc file.
fn named_by_salt(files: &MasterFiles, call: &WatchedCall, living: &[Process]) -> Vec<ProcessId> {
    let titled = titled(&call.jid, living);
    let Ok(Some((record, written))) = files.proc_file(call.jid.as_str()) else { return titled };
    let pid = record["pid"].as_u64();
    if pid.is_none() || !titled.is_empty() {
        return titled;
    }
    let fits = |process: &&Process| {
        salt_program(process).is_some() && began_by(process, written) && process.id.own_pid() == pid
    };
    trusted(living, fits)
}

/// The master's own processes that run calls of this kind without forking.
fn daemons(call: &WatchedCall, living: &[Process]) -> Vec<ProcessId> {
    let title = if call.user == REACTOR_USER {
        "engines.reactor"
    } else if call.family == Family::Wheel && call.arguments.is_none() {
        " MWorker-"
    } else {
        return Vec::new();
    };
    let fits = |process: &&Process| {
        salt_program(process) == Some("salt-master")
            && process.command.contains(title)
            && !process.command.contains(FORKED_RUNNER)
            && began_by(process, call.jid.time())
    };
    trusted(living, fits)
}

/// Each `salt-run` whose command line asks for this very call, and that runs it itself.
fn salt_runs(call: &WatchedCall, living: &[Process], master_user: &str) -> Vec<ProcessId> {
    let is_shell_user =
        call.user == "root" || call.user == master_user || call.user.starts_with("sudo_");
    let arguments = call.arguments.as_ref();
    let Some(arguments) = arguments.filter(|_| is_shell_user && call.family == Family::Runner)
    else {
        return Vec::new();
    };
    // `salt-run` adds this keyword itself.
    let keywords = arguments.keywords.iter().filter(|(name, _)| *name != "orchestration_jid");
    let values: Vec<_> = (arguments.positional.iter().chain(keywords.map(|(_, value)| value)))
        .filter_map(|value| match value {
            Value::String(text) if !text.contains(char::is_whitespace) => Some(text.clone()),
            Value::Number(number) if number.is_i64() => Some(number.to_string()),
            _ => None,
        })
        .collect();
    let fits = |process: &&Process| {
        let words = || process.command.split(' ');
        let has = |value: &String| {
            words()
                .any(|word| word == value || word.split_once('=').is_some_and(|it| it.1 == value))
        };
        salt_program(process) == Some("salt-run")
            && !process.is_fork
            && began_by(process, call.jid.time())
            && process.started.duration_until(call.jid.time()) < START_UP
            && !words().any(is_delegating_flag)
            && words().any(|word| word == call.function)
            && values.iter().all(has)
    };
    trusted(living, fits)
}

/// `--async`, `--auth`, `--eauth`, `-a` and their short forms: another process runs the call.
fn is_delegating_flag(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(name) => name.starts_with(['a', 'e']),
        None => word.starts_with("-a") || word.starts_with("-Ta"),
    }
}

/// The name of the Salt command that the process runs. `sudo salt-run` is not one.
fn salt_program(process: &Process) -> Option<&str> {
    let mut names = (process.command.split(' '))
        .filter(|word| !word.starts_with('-'))
        .map(|word| word.rsplit('/').next().unwrap_or(word));
    let first = names.next()?;
    let name = if first.contains("python") { names.next()? } else { first };
    (name == "salt" || name.starts_with("salt-")).then_some(name)
}

fn began_by(process: &Process, time: Timestamp) -> bool {
    time.duration_until(process.started) < CLOCK_SLACK
}

/// Whether this is a fork, such as a `parallel: True` step, that has outlived the call's process.
fn is_left_by(process: &Process, ended: ProcessId, living: &[Process]) -> bool {
    let has_parent_in_group = || {
        living.iter().any(|other| other.id.pid == process.parent && other.id.group == ended.group)
    };
    process.is_fork
        && process.id.group == ended.group
        && process.id.start_ticks >= ended.start_ticks
        && salt_program(process).is_some()
        && (process.command.contains("ParallelState(") || !has_parent_in_group())
}

#[cfg(test)]
mod tests;
