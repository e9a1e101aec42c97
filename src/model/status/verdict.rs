//! What one run says of a minion's states, without any of its text.

use serde::{Deserialize, Serialize};

use super::StateKey;

/// A run with more states clears the findings of only so many, unless it is a whole highstate.
const MOST_IN_SET: usize = 10_000;

/// From the least to the most that a run can clear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Dry,
    /// The call asks for no dry run, yet states would change and none did. Either the minion has
    /// `test: True`, or those states have. The two cannot be told apart.
    PresumedDry,
    #[default]
    Real,
}

/// The states that a run ran, in four bytes each. It is only ever asked about the few that have a
/// finding, so a false match is all but impossible.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StateSet(Vec<u32>);

fn folded(key: StateKey) -> u32 {
    (key ^ (key >> 32)) as u32
}

impl FromIterator<StateKey> for StateSet {
    fn from_iter<T: IntoIterator<Item = StateKey>>(keys: T) -> Self {
        let mut keys: Vec<_> = keys.into_iter().take(MOST_IN_SET).map(folded).collect();
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }
}

impl StateSet {
    pub fn insert(&mut self, key: StateKey) {
        if let Err(place) = self.0.binary_search(&folded(key)) {
            self.0.insert(place, folded(key));
        }
    }

    fn contains(&self, key: StateKey) -> bool {
        self.0.binary_search(&folded(key)).is_ok()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|key| key.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }
}

/// Stored as JSON, apart from `ran`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Verdict {
    pub mode: Mode,
    /// Whether it was a highstate of any kind, which shows that the minion still converges.
    pub highstate: bool,
    pub scheduled: bool,
    /// Whether it ran every state that the minion has.
    pub whole: bool,
    /// Equal for runs that are asked to run the same states. `None` if the call does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<i64>,
    /// The state that ran last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<StateKey>,
    /// Whether it ended with a failure. Salt does not tell whether `failhard` then left states out.
    pub may_have_stopped: bool,
    /// These three are sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<StateKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drifted: Vec<StateKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<StateKey>,
    /// Empty if the run is whole.
    #[serde(skip)]
    pub ran: StateSet,
}

impl Verdict {
    pub fn has_failed(&self, state: StateKey) -> bool {
        self.failed.binary_search(&state).is_ok()
    }

    pub fn has_drifted(&self, state: StateKey) -> bool {
        self.drifted.binary_search(&state).is_ok()
    }

    pub fn has_changed(&self, state: StateKey) -> bool {
        self.changed.binary_search(&state).is_ok()
    }

    /// Whether this run ran a state that an earlier one reported, or shows that it is gone.
    pub fn covers(&self, state: StateKey, earlier: &Self) -> bool {
        self.whole || self.ran.contains(state) || self.repeats(earlier)
    }

    /// Whether it was asked for the same states as the earlier run, and got at least as far.
    fn repeats(&self, earlier: &Self) -> bool {
        self.selection.is_some()
            && self.selection == earlier.selection
            && (!self.may_have_stopped || (self.last.is_some() && self.last == earlier.last))
    }

    /// Whether it clears all that the earlier run could have cleared.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        let ran_all = || earlier.ran.0.iter().all(|key| self.ran.0.binary_search(key).is_ok());
        let has_same_reach = || earlier.selection.is_none() || self.repeats(earlier);
        // A state that only would change, or fails only in a dry run, does not clear a real failure.
        let passes_as_much = || {
            self.drifted.iter().all(|state| earlier.has_drifted(*state))
                && (self.mode == Mode::Real
                    || self.failed.iter().all(|state| earlier.has_failed(*state)))
        };
        self.mode >= earlier.mode
            && (self.whole || (!earlier.whole && has_same_reach() && ran_all()))
            && (earlier.mode == Mode::Dry || passes_as_much())
    }
}
