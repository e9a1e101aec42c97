//! For tests: a database that several masters' gateways share. It can be slow, or lose its replies,
//! on the statements that hand work from one gateway to another.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::sleep;

use super::prompts::Prompts;
use super::{Store, StoreError};

/// What happens to one statement.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fault {
    pub delay_before: Duration,
    pub delay_after: Duration,
    /// It takes effect, and the gateway is told that it failed.
    pub is_reply_lost: bool,
}

#[derive(Default)]
pub(super) struct Faults(Mutex<VecDeque<Fault>>);

impl Faults {
    pub async fn before_statement(&self) -> Fault {
        let fault = self.0.lock().pop_front().unwrap_or_default();
        if !fault.delay_before.is_zero() {
            sleep(fault.delay_before).await;
        }
        fault
    }
}

impl Fault {
    pub(super) async fn after_statement(self) -> Result<(), StoreError> {
        if !self.delay_after.is_zero() {
            sleep(self.delay_after).await;
        }
        if self.is_reply_lost { Err(StoreError::Timeout) } else { Ok(()) }
    }
}

impl Store {
    /// One fault for each of this gateway's next such statements.
    pub fn inject_faults(&self, faults: impl IntoIterator<Item = Fault>) {
        self.faults.0.lock().extend(faults);
    }
}

/// One SQLite file that stands in for the PostgreSQL of several masters' gateways.
#[derive(Clone)]
pub(crate) struct SharedFile {
    folder: Arc<TempDir>,
    prompts: Arc<Prompts>,
}

impl SharedFile {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap().into(), prompts: Arc::default() }
    }

    /// A gateway's store, with its journal in `state_dir`.
    pub async fn open(&self, state_dir: &Path) -> Store {
        std::fs::create_dir_all(state_dir).unwrap();
        let store = Store::open(self.folder.path(), None).await.unwrap();
        Store { dir: state_dir.into(), prompts: self.prompts.clone(), is_shared: true, ..store }
    }
}
