//! Reads what workers note of their runners. Only the master's account can write those files, so a
//! note, unlike an event, can give a job an owner.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::jobs::Owners;
use crate::model::{
    Jid, JobSpec, LinkEvidence, Owner, ParentLink, Source, StepState, is_orchestration,
    takes_orchestration_jid,
};
use crate::recent::Recent;
use crate::salt::{CallLock, Master, NotedChild, NotedStep, StepNote};
use crate::store::{StepRow, StoreError};

const REMEMBERED_LINKS: usize = 20_000;
/// The most steps that events can add to one orchestration. A worker limits its own notes.
const MAX_GUESSED_STEPS: usize = 10_000;

/// The runners that are running, and the newest jobs that workers have noted.
pub(in crate::jobs) struct Lineage {
    notebooks: Mutex<BTreeMap<Jid, Arc<Notebook>>>,
    links: Mutex<Recent<ParentLink>>,
}

/// What is known of one running runner's steps, on its way to the store.
pub(in crate::jobs) struct Notebook {
    master: Arc<Master>,
    pub(super) jid: Jid,
    pub(super) is_orchestration: bool,
    /// The jid in the tags of its `args` events, once that is known.
    pub(super) orchestration_jid: OnceLock<String>,
    /// Whether it fires `args` events at all.
    pub(super) announces_steps: bool,
    /// Whether a gateway runs it. Set by the first read, so it can be neither true nor false.
    has_file: OnceLock<bool>,
    reader: tokio::sync::Mutex<Reader>,
    unsaved: Mutex<Unsaved>,
    pub(super) saving: tokio::sync::Mutex<()>,
    /// Set once the runner is done and all is stored.
    pub(super) closed: CancellationToken,
}

#[derive(Default)]
struct Reader {
    /// Kept open, since the file is removed as soon as the call has ended.
    file: Option<Arc<CallLock>>,
    offset: u64,
    has_failed: bool,
    /// When the last read began.
    read_at: Option<Instant>,
    /// Set once it has been looked up.
    caller: Option<Option<Owner>>,
    /// For each orchestration nested in the runner, whether it belongs to the caller.
    nested: HashMap<Jid, bool>,
}

#[derive(Default)]
struct Unsaved {
    /// By the jid of their call, and their key.
    steps: BTreeMap<Jid, BTreeMap<String, StepRow>>,
    children: Vec<Jid>,
    guessed_steps: usize,
}

impl Default for Lineage {
    fn default() -> Self {
        Self { notebooks: Mutex::default(), links: Recent::new(REMEMBERED_LINKS).into() }
    }
}

impl Lineage {
    pub(super) fn open(&self, master: &Arc<Master>, jid: &Jid, spec: &JobSpec) -> Arc<Notebook> {
        let notebook = Arc::new(Notebook {
            master: Arc::clone(master),
            jid: jid.clone(),
            is_orchestration: spec.is_orchestration(),
            orchestration_jid: spec.orchestration_jid().map(OnceLock::from).unwrap_or_default(),
            announces_steps: takes_orchestration_jid(&spec.function_name()),
            has_file: OnceLock::new(),
            reader: Default::default(),
            unsaved: Mutex::default(),
            saving: Default::default(),
            closed: CancellationToken::new(),
        });
        self.notebooks.lock().insert(jid.clone(), Arc::clone(&notebook));
        notebook
    }

    pub(super) fn close(&self, notebook: &Arc<Notebook>) {
        let mut notebooks = self.notebooks.lock();
        if notebooks.get(&notebook.jid).is_some_and(|open| Arc::ptr_eq(open, notebook)) {
            notebooks.remove(&notebook.jid);
        }
        notebook.closed.cancel();
    }

    /// Oldest first.
    pub(super) fn notebooks(&self, is_wanted: impl Fn(&Notebook) -> bool) -> Vec<Arc<Notebook>> {
        self.notebooks.lock().values().filter(|it| is_wanted(it)).cloned().collect()
    }

    pub fn link_of(&self, jid: &str) -> Option<ParentLink> {
        self.links.lock().get(jid).cloned()
    }

    pub fn owner_of(&self, jid: &str) -> Option<Owner> {
        self.links.lock().get(jid)?.owner().cloned()
    }
}

impl Notebook {
    pub(super) fn has_file(&self) -> bool {
        self.has_file.get() == Some(&true)
    }

    pub(super) fn has_no_file(&self) -> bool {
        self.has_file.get() == Some(&false)
    }

    /// False if it has too many.
    pub(super) fn add_guessed_step(&self, row: StepRow) -> bool {
        let mut unsaved = self.unsaved.lock();
        unsaved.guessed_steps += 1;
        let has_room = unsaved.guessed_steps <= MAX_GUESSED_STEPS;
        if has_room {
            unsaved.steps.entry(self.jid.clone()).or_default().insert(row.step.clone(), row);
        }
        has_room
    }

    /// The steps by call, and the children, that the store lacks.
    pub(super) fn unsaved(&self) -> (Vec<(Jid, Vec<StepRow>)>, Vec<Jid>) {
        let mut unsaved = self.unsaved.lock();
        unsaved.steps.retain(|_, rows| {
            // An event can come before the file is found.
            rows.retain(|_, row| !(row.guessed && self.has_file()));
            !rows.is_empty()
        });
        let steps = unsaved.steps.iter();
        let steps = steps.map(|(jid, rows)| (jid.clone(), rows.values().cloned().collect()));
        (steps.collect(), unsaved.children.clone())
    }

    pub(super) fn mark_saved(&self, jid: &Jid, saved: &[StepRow]) {
        let mut unsaved = self.unsaved.lock();
        let Some(rows) = unsaved.steps.get_mut(jid) else { return };
        for row in saved {
            // It may have ended meanwhile.
            if rows.get(&row.step) == Some(row) {
                rows.remove(&row.step);
            }
        }
    }

    /// For the first `count` of the unsaved children.
    pub(super) fn mark_linked(&self, count: usize) {
        self.unsaved.lock().children.drain(..count);
    }

    fn add_step(&self, step: NotedStep) {
        let Some(call) = Jid::parse(&step.call) else { return };
        let state =
            step.ended_at.map_or(StepState::Running, |_| StepState::of_result(&step.result));
        let row = StepRow {
            step: step.step,
            id: step.id,
            sls: step.sls,
            function: step.function,
            state,
            changed: step.has_changes && state != StepState::WouldChange,
            run_number: step.run_number.map(i64::from),
            total: Some(step.total.into()),
            guessed: false,
            started_at: Some(step.started_at),
            ended_at: step.ended_at,
        };
        self.unsaved.lock().steps.entry(call).or_default().insert(row.step.clone(), row);
    }

    /// Only an orchestration's jobs belong to its caller. Any other runner may be meant to show
    /// less than its jobs return.
    fn link_for(&self, reader: &mut Reader, child: NotedChild) -> Option<(Jid, ParentLink)> {
        let parent = Jid::parse(&child.parent)?;
        // A step can choose its job's jid. One from before the orchestration is not its own.
        let jid = Jid::parse(&child.jid).filter(|jid| *jid > parent)?;
        let nested = reader.nested.get(&parent).copied();
        let is_owned = nested.unwrap_or(parent == self.jid && self.is_orchestration);
        let is_step = self.is_orchestration || nested.is_some();
        if child.runner.as_deref().is_some_and(is_orchestration) {
            reader.nested.insert(jid.clone(), is_owned);
        }
        let evidence = LinkEvidence::Note {
            source: if is_step { Source::Orchestration } else { Source::Api },
            caller: reader.caller.clone().flatten(),
            is_owned,
        };
        Some((jid, ParentLink { parent, step: child.step, evidence }))
    }
}

impl Owners {
    /// A job is noted before it starts, so afterwards every job that has been seen has its link.
    pub(in crate::jobs) async fn read_all_notes(&self) -> Result<(), StoreError> {
        let since = Instant::now();
        for notebook in self.lineage.notebooks(|notebook| !notebook.has_no_file()) {
            self.read_notes(&notebook, since).await?;
        }
        Ok(())
    }

    /// Reads the notes that were written before `since`. Safe to cancel.
    pub(super) async fn read_notes(
        &self,
        notebook: &Notebook,
        since: Instant,
    ) -> Result<(), StoreError> {
        let mut reader = notebook.reader.lock().await;
        if notebook.has_no_file() || reader.read_at.is_some_and(|at| at > since) {
            return Ok(());
        }
        let began = Instant::now();
        let (jid, file, offset) = (notebook.jid.clone(), reader.file.clone(), reader.offset);
        let reading = notebook.master.files(move |files| {
            let file = match file {
                Some(file) => file,
                None => match files.call_lock(&jid)? {
                    Some(file) => file.into(),
                    None => return Ok(None),
                },
            };
            let read = file.step_notes(offset)?;
            Ok(Some((file, read)))
        });
        let read = match reading.await.flatten() {
            Ok(read) => read,
            // The next read tries again.
            Err(error) => {
                if !std::mem::replace(&mut reader.has_failed, true) {
                    tracing::warn!(jid = %notebook.jid, %error, "a runner's lock file cannot be read");
                }
                return Ok(());
            }
        };
        notebook.has_file.get_or_init(|| read.is_some());
        let Some((file, (notes, offset))) = read else { return Ok(()) };
        reader.file = Some(file);
        if reader.caller.is_none() && !notes.is_empty() {
            reader.caller = Some(self.owner_of(notebook.jid.as_str()).await?);
        }
        for note in notes {
            match note {
                StepNote::Step(step) => notebook.add_step(step),
                StepNote::Child(child) => {
                    let Some((jid, link)) = notebook.link_for(&mut reader, child) else { continue };
                    self.lineage.links.lock().remember(jid.as_str(), link, 1);
                    notebook.unsaved.lock().children.push(jid);
                }
            }
        }
        (reader.offset, reader.read_at) = (offset, Some(began));
        Ok(())
    }
}
