//! A locked file for each runner or wheel call that a gateway or its worker runs.
//!
//! The kernel frees the lock when the last process of the call ends, however it ends, so any
//! gateway beside this master can tell whether the call still runs. Its lines are shared with
//! `saltgate_steps.py`:
//!
//! - `job JID`, `call JID FUNCTION` and `ssh`: what the call has started.
//! - `step {…}` and `child {…}`: its steps, and which of them started what. See `step_notes`.
//! - `ended`: it may start nothing more.
//! - `returned JID true|false`: it has returned, and whether it succeeded.
//! - `cancelled "USER"`: its jobs are to be cancelled. `settled` follows once that is stored.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use serde_json::Value;

use super::open_folder::OpenFolder;
use super::step_notes::StepNote;
use crate::model::{Family, Jid};
use crate::salt::{Master, MasterFiles};

pub(super) const CALLS_FOLDER: &str = "saltgate_calls";
/// A file that no process holds is evidence for gateways that were away, for this long.
const KEPT: Duration = Duration::from_secs(7 * 86_400);
/// Room for about 200,000 jobs of one call, beside the notes of its steps.
const MAX_BYTES: u64 = 16 << 20;
const READ_AND_APPEND: OFlag = OFlag::O_RDWR.union(OFlag::O_APPEND);

pub(crate) struct CallLock {
    folder: OpenFolder,
    file: File,
    jid: Jid,
    path: PathBuf,
}

/// What the lines of a lock file say.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct CallNotes {
    pub jobs: Vec<Jid>,
    /// Runner and wheel calls, each with its function as events spell it.
    pub calls: Vec<(Jid, String)>,
    pub has_used_ssh: bool,
    /// Whether it succeeded, once it has returned.
    pub success: Option<bool>,
    /// Who cancelled it, until the cancel of each of its jobs is stored.
    pub unsettled_cancel: Option<String>,
}

impl CallLock {
    fn new(cachedir: &Path, folder: OpenFolder, file: File, jid: &Jid) -> Self {
        let path = cachedir.join(CALLS_FOLDER).join(jid.as_str());
        Self { folder, file, jid: jid.clone(), path }
    }

    fn open(cachedir: &Path, jid: &Jid) -> io::Result<Option<Self>> {
        let Some(folder) = OpenFolder::open(cachedir, CALLS_FOLDER)? else { return Ok(None) };
        let file = folder.file(jid.as_str(), READ_AND_APPEND)?;
        Ok(file.map(|file| Self::new(cachedir, folder, file, jid)))
    }

    fn create(cachedir: &Path, jid: &Jid) -> io::Result<Self> {
        let folder = OpenFolder::open_or_create(cachedir, CALLS_FOLDER)?;
        let file = folder.create_file(jid.as_str())?;
        file.try_lock_shared()?;
        Ok(Self::new(cachedir, folder, file, jid))
    }

    /// For the worker, which opens it as the master's account.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes the lock and ends the call, unless another process holds it. Tells whether it did.
    pub fn close_if_free(&self) -> io::Result<bool> {
        match self.file.try_lock() {
            Ok(()) => self.forbid_more().map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Stops the call from starting anything, in whichever process it may still run.
    pub fn forbid_more(&self) -> io::Result<()> {
        match self.append("ended") {
            // With the disk full, the call cannot record a child either, and so starts none.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            written => written,
        }
    }

    pub fn note_return(&self, success: bool) -> io::Result<()> {
        self.append(&format!("returned {} {success}", self.jid))
    }

    /// `jobs` are those that the call has not noted itself.
    pub fn note_cancel(&self, user: &str, jobs: &[Jid]) -> io::Result<()> {
        jobs.iter().try_for_each(|jid| self.append(&format!("job {jid}")))?;
        self.append(&format!("cancelled {}", Value::from(user)))
    }

    pub fn note_cancel_settled(&self) -> io::Result<()> {
        self.append("settled")
    }

    fn append(&self, line: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{line}\n").as_bytes())
    }

    /// Reads the file. After [`Self::forbid_more`] it lists every child, since a child is recorded
    /// before it is started.
    pub fn notes(&self) -> io::Result<CallNotes> {
        let mut bytes = vec![0; self.file.metadata()?.len().min(MAX_BYTES) as usize];
        self.file.read_exact_at(&mut bytes, 0)?;
        let mut notes = CallNotes::default();
        for line in String::from_utf8_lossy(&bytes).lines() {
            let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
            match (word, rest.split_once(' ')) {
                ("job", None) => notes.jobs.extend(Jid::parse(rest)),
                ("call", Some((jid, function))) => {
                    notes.calls.extend(Jid::parse(jid).map(|jid| (jid, function.into())));
                }
                ("ssh", None) => notes.has_used_ssh = true,
                ("returned", Some((jid, success))) if jid == self.jid.as_str() => {
                    notes.success = notes.success.or(success.parse().ok());
                }
                ("cancelled", _) => notes.unsettled_cancel = serde_json::from_str(rest).ok(),
                ("settled", None) => notes.unsettled_cancel = None,
                _ => {}
            }
        }
        // The batches of 3008 share one jid.
        notes.jobs.sort();
        notes.jobs.dedup();
        Ok(notes)
    }

    /// The notes in the whole lines from this offset on, and the offset after them.
    pub fn step_notes(&self, offset: u64) -> io::Result<(Vec<StepNote>, u64)> {
        let length = self.file.metadata()?.len().min(MAX_BYTES);
        let mut bytes = vec![0; length.saturating_sub(offset) as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        let notes = String::from_utf8_lossy(&bytes).lines().filter_map(StepNote::parse).collect();
        Ok((notes, offset + bytes.len() as u64))
    }

    pub fn remove(&self) {
        self.folder.remove(self.jid.as_str());
    }
}

impl Master {
    /// Whether the results of such calls are put in the job cache.
    pub fn stores_call_results(&self, family: Family) -> bool {
        let settings = self.settings();
        settings.job_cache
            && settings.ext_job_cache.is_none()
            && (family == Family::Wheel || settings.runner_returns)
    }
}

impl MasterFiles {
    pub(super) fn calls_folder(&self) -> io::Result<Option<OpenFolder>> {
        OpenFolder::open(&self.settings().cachedir, CALLS_FOLDER)
    }

    /// Holds the lock of a call that is about to start.
    pub fn lock_call(&self, jid: &Jid) -> io::Result<CallLock> {
        CallLock::create(&self.settings().cachedir, jid)
    }

    /// The lock of a call, without holding it. `None` if no gateway runs it, or its end is on record.
    pub fn call_lock(&self, jid: &Jid) -> io::Result<Option<CallLock>> {
        CallLock::open(&self.settings().cachedir, jid)
    }

    /// Removes the lock file of a call whose end is recorded. It stays while a cancel is unsettled,
    /// or if results are not stored: a gateway that was down then has no other way to learn that
    /// the call ended.
    pub fn remove_lock_unless_needed(&self, lock: &CallLock) {
        if self.stores_call_results(Family::Runner)
            && lock.notes().is_ok_and(|notes| notes.unsettled_cancel.is_none())
        {
            lock.remove();
        }
    }

    /// The cancelled calls that have jobs whose own cancel may not be stored yet.
    pub fn unsettled_cancels(&self) -> io::Result<Vec<(CallLock, CallNotes)>> {
        let Some(folder) = self.calls_folder()? else { return Ok(Vec::new()) };
        let unsettled = |name: &String| {
            let lock = self.call_lock(&Jid::parse(name)?).ok()??;
            let notes = lock.notes().ok()?;
            notes.unsettled_cancel.is_some().then_some((lock, notes))
        };
        Ok(folder.names()?.iter().filter_map(unsettled).collect())
    }

    /// Removes the old files that no process holds. `is_older` takes a date and an age, in seconds.
    pub fn sweep_call_files(&self, is_older: impl Fn(f64, f64) -> bool) -> io::Result<()> {
        let Some(folder) = self.calls_folder()? else { return Ok(()) };
        for name in folder.names()? {
            let Some(jid) = name.split('.').next().and_then(Jid::parse) else { continue };
            if is_older(jid.time().as_duration().as_secs_f64(), KEPT.as_secs_f64())
                && let Ok(old) = folder.file(&name, READ_AND_APPEND)
                && old.is_none_or(|old| old.try_lock().is_ok())
            {
                folder.remove(&name);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_call_runs_while_its_lock_is_held_and_is_closed_once_found_free() {
        let (cachedir, jid) = (tempfile::tempdir().unwrap(), Jid::generate());
        let held = CallLock::create(cachedir.path(), &jid).unwrap();
        let onlooker = CallLock::open(cachedir.path(), &jid).unwrap().unwrap();
        assert!(!onlooker.close_if_free().unwrap());
        assert_eq!(fs::read(held.path()).unwrap(), b"");
        held.file.unlock().unwrap();
        assert!(onlooker.close_if_free().unwrap());
        assert_eq!(fs::read(held.path()).unwrap(), b"ended\n");
    }

    #[test]
    fn children_are_read_once_each_and_a_torn_line_is_skipped() {
        let cachedir = tempfile::tempdir().unwrap();
        let lock = CallLock::create(cachedir.path(), &Jid::generate()).unwrap();
        let (job, call) = (Jid::generate(), Jid::generate());
        let lines = format!("job {job}\ncall {call} runner.a.b\nssh\njob {job}\nended\njob 2026");
        fs::write(lock.path(), lines).unwrap();
        let calls = vec![(call, "runner.a.b".into())];
        let expected =
            CallNotes { jobs: vec![job], calls, has_used_ssh: true, ..CallNotes::default() };
        assert_eq!(lock.notes().unwrap(), expected);
    }

    #[test]
    fn a_return_and_a_cancel_are_read_back_whatever_the_users_name() {
        let cachedir = tempfile::tempdir().unwrap();
        let lock = CallLock::create(cachedir.path(), &Jid::generate()).unwrap();
        let (user, jobs) = ("ann b\nsettled", [Jid::generate()]);
        lock.append("returned 20240101000000000000 true").unwrap();
        lock.note_cancel(user, &jobs).unwrap();
        let notes = lock.notes().unwrap();
        assert_eq!(notes.unsettled_cancel.as_deref(), Some(user));
        assert_eq!((notes.jobs, notes.success), (jobs.to_vec(), None));
        lock.note_cancel_settled().unwrap();
        lock.note_return(false).unwrap();
        let notes = lock.notes().unwrap();
        assert_eq!((notes.unsettled_cancel, notes.success), (None, Some(false)));
    }
}
