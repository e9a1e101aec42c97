//! One file for each command, and what they share.

mod call;
pub mod changes;
pub mod events;
pub mod job;
pub mod keys;
mod list;
pub mod login;
pub mod masters;
pub mod minions;
pub mod rollout;
pub mod run;
mod sign_on;
pub mod status;
pub mod task;
mod task_inputs;
mod task_plan;

use crate::cli::Global;
use crate::gateway::Gateway;
use crate::output::Output;
use crate::prompt;

pub struct Context<'a> {
    pub gateway: Gateway<'a>,
    pub out: &'a Output,
    pub global: &'a Global,
}

impl Context<'_> {
    /// Whether to ask for a confirmation.
    fn may_ask(&self) -> bool {
        !self.global.yes && !self.global.json && prompt::is_interactive()
    }
}
