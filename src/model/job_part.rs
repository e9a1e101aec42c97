//! One master's part of a job that was started with `masters`.

use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum PartState {
    /// Nothing is published, and after its deadline nothing will be.
    Waiting,
    /// Its gateway is about to publish it, or has.
    Sending,
    Sent,
    Refused,
    NotReached,
    /// It may have been published.
    Unknown,
}

impl PartState {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Waiting | Self::Sending)
    }

    pub fn may_have_run(self) -> bool {
        matches!(self, Self::Sending | Self::Sent | Self::Unknown)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobPart {
    pub master: String,
    pub state: PartState,
    /// Why it was not sent. A part that is `Sent` has one only if there was no minion to send it to.
    pub reason: Option<String>,
    pub done: bool,
}

impl JobPart {
    pub fn waiting(master: &str) -> Self {
        Self { master: master.into(), state: PartState::Waiting, reason: None, done: false }
    }

    /// A part that has ended without a result.
    pub fn ended(master: &str, state: PartState, reason: &str) -> Self {
        Self { master: master.into(), state, reason: Some(reason.into()), done: true }
    }

    /// Whether minions have it, or may come to.
    pub fn may_have_results(&self) -> bool {
        match self.state {
            PartState::Sent => self.reason.is_none(),
            PartState::Refused | PartState::NotReached => false,
            PartState::Waiting | PartState::Sending | PartState::Unknown => true,
        }
    }

    /// What the job's warnings say of it. Any such warning makes the job's `ok` false.
    pub fn warning(&self) -> Option<String> {
        let Self { master, state, .. } = self;
        let what = match state {
            PartState::Waiting | PartState::Sending | PartState::Sent => return None,
            PartState::Refused => format!("The master {master} refused the job"),
            PartState::NotReached => {
                format!("The master {master} was not reached, and will not run the job")
            }
            PartState::Unknown => {
                format!("It is unknown whether the master {master} published the job")
            }
        };
        Some(match &self.reason {
            Some(reason) => format!("{what}: {}.", reason.trim_end_matches('.')),
            None => format!("{what}."),
        })
    }
}
