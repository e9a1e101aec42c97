//! What status needs of a state run's return. It is small whatever the minion sent.

pub(super) use saltgate_api::status::StateKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::verdict::StateSet;
use super::{StateKey, clip, short_digest};
use crate::model::state_run::{State, StateResult};
use crate::model::{
    Map, STATE_KEY_SEPARATOR, StateCounts, StateRun, as_list, comment_without_name,
};
use crate::python;

/// Of each result: failed, would change, and changed.
const MOST_STATES: usize = 500;
const MOST_NAMES: usize = 1000;
const NAME_BYTES: usize = 300;
const COMMENT_BYTES: usize = 1000;
const CHANGES_BYTES: usize = 8 << 10;
/// Once a run's texts have taken this much, each further one is cut to `SHORT_BYTES`.
const RUN_BYTES: usize = 128 << 10;
const SHORT_BYTES: usize = 60;

const MOCKED: &str = "Not called, mocked";
const TOP_FILE_ERROR: &str = "Unable to render top file";
const BY_REQUISITE: &str = "One or more requisite failed";

/// All that is quoted from one state's result. It is deleted along with the return.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StateText {
    #[serde(default)]
    pub kind: StateKind,
    /// Such as `file.managed`.
    pub function: String,
    pub id: String,
    pub sls: Option<String>,
    pub name: Option<String>,
    pub comment: String,
    /// For those who may not see the name, if the comment quotes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_comment: Option<String>,
}

/// What a state changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct StateChange {
    /// `None` if the return may not be stored.
    pub json: Option<String>,
    pub is_truncated: bool,
    /// The digests of the state's name, and of the packages or files in its changes.
    pub names: Vec<i64>,
}

/// A state that failed, would change or changed.
#[derive(Clone, Debug)]
pub(crate) struct NotableState {
    pub key: StateKey,
    pub result: StateResult,
    /// Whether it failed only because a state that it requires did.
    pub by_requisite: bool,
    pub text: Option<StateText>,
    pub change: Option<StateChange>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StateDigest {
    pub(super) counts: StateCounts,
    pub(super) ran: StateSet,
    /// Failures come first, and among those the causes.
    pub(super) notable: Vec<NotableState>,
    /// The state that ran last.
    pub(super) last: Option<StateKey>,
    pub(super) has_last_failed: bool,
    pub(super) is_mocked: bool,
}

/// The module, id and function in a state's key.
fn key_parts(key: &str) -> (&str, &str, &str) {
    let (module, rest) = split_at_separator(key);
    (
        module,
        split_at_separator(rest).0,
        rest.rsplit(STATE_KEY_SEPARATOR).next().unwrap_or_default(),
    )
}

fn key_of(state: &State) -> StateKey {
    let (module, rest) = split_at_separator(state.key);
    short_digest(&[module, split_at_separator(rest).0])
}

/// Quicker than `split_once`, which first prepares a search. It runs for every state.
fn split_at_separator(text: &str) -> (&str, &str) {
    let separator = STATE_KEY_SEPARATOR.as_bytes();
    match text.as_bytes().windows(separator.len()).position(|it| it == separator) {
        Some(at) => (&text[..at], &text[at + separator.len()..]),
        None => (text, ""),
    }
}

fn run_number(state: &State) -> Option<u64> {
    state.fields["__run_num__"].as_u64()
}

fn is_by_requisite(state: &State) -> bool {
    state.result == StateResult::Failed
        && state.fields["comment"].as_str().is_some_and(|it| it.starts_with(BY_REQUISITE))
}

/// A comment or a render error, which may be a list of lines.
pub(super) fn as_message(value: &Value, most_bytes: usize) -> String {
    let mut message = String::new();
    for line in as_list(value).iter().filter(|line| !line.is_null()) {
        if message.len() > most_bytes {
            break;
        } else if !message.is_empty() {
            message.push('\n');
        }
        message.push_str(&clip(&python::text(line), most_bytes + 1));
    }
    clip(&message, most_bytes)
}

/// A copy that takes about `room` bytes as JSON. Sets `is_cut` if it lacks anything.
fn shortened(value: &Value, room: &mut usize, is_cut: &mut bool) -> Value {
    match value {
        Value::String(text) => {
            // Half, so that a long `stdout` leaves room for what follows it.
            let most = SHORT_BYTES.max(*room / 2);
            *room = room.saturating_sub(text.len().min(most) + 2);
            *is_cut |= text.len() > most;
            clip(text, most).into()
        }
        Value::Array(items) => {
            let mut kept = Vec::new();
            for item in items {
                *room = room.saturating_sub(2);
                if *room == 0 {
                    *is_cut = true;
                    break;
                }
                kept.push(shortened(item, room, is_cut));
            }
            kept.into()
        }
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (name, field) in fields {
                *room = room.saturating_sub(name.len() + 4);
                if *room == 0 {
                    *is_cut = true;
                    break;
                }
                kept.insert(name.clone(), shortened(field, room, is_cut));
            }
            kept.into()
        }
        scalar => {
            *room = room.saturating_sub(8);
            scalar.clone()
        }
    }
}

/// What is left of the limits on one run.
struct Room {
    bytes: usize,
    names: usize,
}

impl Room {
    fn limit(&self, usual: usize) -> usize {
        usual.min(self.bytes).max(SHORT_BYTES)
    }

    fn take(&mut self, text: String) -> String {
        self.bytes = self.bytes.saturating_sub(text.len());
        text
    }

    fn name(&mut self, name: &str) -> String {
        self.take(clip(name, self.limit(NAME_BYTES)))
    }

    fn text(&mut self, state: &State) -> StateText {
        let (module, id, function) = key_parts(state.key);
        let most = self.limit(COMMENT_BYTES);
        let comment = as_message(&state.fields["comment"], most);
        let open_comment = comment_without_name(state.fields).map(|it| clip(&it, most));
        // Salt reports this error as a failed state.
        let is_error = module == "no" && comment.starts_with(TOP_FILE_ERROR);
        StateText {
            kind: if is_error { StateKind::RenderError } else { StateKind::State },
            function: format!("{}.{}", clip(module, SHORT_BYTES), clip(function, SHORT_BYTES)),
            id: self.name(id),
            sls: state.fields["__sls__"].as_str().map(|it| self.name(it)),
            name: state.fields["name"].as_str().map(|it| self.name(it)),
            open_comment: open_comment.filter(|it| *it != comment).map(|it| self.take(it)),
            comment: self.take(comment),
        }
    }

    fn change(&mut self, state: &State) -> Option<StateChange> {
        let changes = &state.fields["changes"];
        if state.result == StateResult::WouldChange || !python::truthy(changes) {
            return None;
        }
        // These list each package or file that they changed.
        let (module, _, function) = key_parts(state.key);
        let is_listing =
            module == "pkg" || (module == "file" && matches!(function, "recurse" | "directory"));
        let listed = changes.as_object().filter(|_| is_listing).into_iter().flat_map(Map::keys);
        let mut names: Vec<_> = listed.take(self.names).map(|it| short_digest(&[it])).collect();
        self.names -= names.len();
        names.extend(state.fields["name"].as_str().map(|it| short_digest(&[it])));
        let mut is_truncated = false;
        let json = shortened(changes, &mut self.limit(CHANGES_BYTES), &mut is_truncated);
        Some(StateChange { json: Some(self.take(json.to_string())), is_truncated, names })
    }
}

impl StateDigest {
    pub fn of(run: &StateRun) -> Self {
        let states = run.states();
        let mut notable: Vec<_> =
            states.iter().filter(|state| state.result != StateResult::Unchanged).collect();
        let rank = |state: &State| std::cmp::Reverse(state.result);
        notable.sort_by_cached_key(|it| (rank(it), is_by_requisite(it), run_number(it)));
        let kept = notable.chunk_by(|one, next| one.result == next.result);
        let kept: Vec<_> = kept.flat_map(|alike| alike.iter().take(MOST_STATES)).collect();
        // All comments come before any changes, which are larger and matter less.
        let mut room = Room { bytes: RUN_BYTES, names: MOST_NAMES };
        let texts: Vec<_> = kept.iter().map(|state| room.text(state)).collect();
        let notable = kept.iter().zip(texts).map(|(state, text)| NotableState {
            key: key_of(state),
            result: state.result,
            by_requisite: is_by_requisite(state),
            text: Some(text),
            change: room.change(state),
        });
        let last = states.iter().max_by_key(|state| run_number(state));
        Self {
            counts: run.counts(),
            ran: states.iter().map(key_of).collect(),
            notable: notable.collect(),
            last: last.map(key_of),
            has_last_failed: last.is_some_and(|state| state.result == StateResult::Failed),
            // A state that its conditions or requisites skip has another comment.
            is_mocked: states.iter().any(|state| state.fields["comment"] == MOCKED),
        }
    }

    /// For a run of which only the counts are left.
    pub fn of_counts(counts: StateCounts) -> Self {
        Self { counts, has_last_failed: counts.failed > 0, ..Self::default() }
    }

    /// For a run that has lost its unchanged states. `counts` are those of the whole run.
    pub fn of_thinned(rest: &Value, counts: StateCounts) -> Self {
        let Some(run) = StateRun::parse(rest) else { return Self::of_counts(counts) };
        let last = u64::from(counts.total.saturating_sub(1));
        let digest = Self { counts, ..Self::of(&run) };
        match run.states().iter().any(|state| run_number(state) >= Some(last)) {
            true => digest,
            false => Self { last: None, has_last_failed: false, ..digest },
        }
    }

    /// About the bytes that it holds.
    pub fn weight(&self) -> usize {
        let bytes_of = |state: &NotableState| {
            let json = state.change.as_ref().and_then(|change| change.json.as_ref());
            size_of::<NotableState>()
                + state.text.as_ref().map_or(0, |text| 2 * text.id.len() + text.comment.len())
                + json.map_or(0, String::len)
        };
        self.ran.bytes() + self.notable.iter().map(bytes_of).sum::<usize>()
    }
}

impl StateText {
    /// For an entry that stands for no single state.
    pub(super) fn placeholder(kind: StateKind, function: &str, id: &str, comment: &Value) -> Self {
        Self {
            kind,
            function: function.into(),
            id: clip(id, NAME_BYTES),
            comment: as_message(comment, 2 * COMMENT_BYTES),
            ..Self::default()
        }
    }
}
