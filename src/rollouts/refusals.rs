//! Spaces out the takeovers that this master has refused, since each try adds an audit record.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Config;
use crate::model::RolloutState;
use crate::store::RolloutRow;

const FIRST_PAUSE: Duration = Duration::from_secs(20);
/// The tries never end, since rights also change without a reload, as with a user's groups.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

struct RefusedStep {
    batch: i64,
    batch_jid: Option<String>,
    master: String,
    /// A rollout that is cancelled during a check still needs a driver to close its batch.
    state: RolloutState,
    config: Arc<Config>,
    at: Instant,
    pause: Duration,
}

impl RefusedStep {
    fn is_unchanged(&self, row: &RolloutRow, master: &str, config: &Arc<Config>) -> bool {
        self.batch == row.batch
            && self.batch_jid == row.batch_jid
            && self.master == master
            && self.state == row.state
            && Arc::ptr_eq(&self.config, config)
    }
}

/// The last refusal of each rollout, by id.
#[derive(Default)]
pub(crate) struct RefusedSteps(Mutex<HashMap<String, RefusedStep>>);

impl RefusedSteps {
    /// Doubles the pause if the same step was refused before, under the same config.
    pub(super) fn insert(&self, row: &RolloutRow, master: &str, config: Arc<Config>) {
        let mut steps = self.0.lock();
        steps.retain(|_, step| step.at.elapsed() < LONGEST_PAUSE * 2);
        let earlier = steps.get(&row.id).filter(|step| step.is_unchanged(row, master, &config));
        let pause = earlier.map_or(FIRST_PAUSE, |step| LONGEST_PAUSE.min(step.pause * 2));
        let step = RefusedStep {
            batch: row.batch,
            batch_jid: row.batch_jid.clone(),
            master: master.into(),
            state: row.state,
            config,
            at: Instant::now(),
            pause,
        };
        steps.insert(row.id.clone(), step);
    }

    pub(super) fn must_wait(&self, row: &RolloutRow, master: &str, config: &Arc<Config>) -> bool {
        self.0.lock().get(&row.id).is_some_and(|step| {
            step.is_unchanged(row, master, config) && step.at.elapsed() < step.pause
        })
    }
}
