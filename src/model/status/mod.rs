//! How a minion's status follows from its state runs. Nothing here reads or writes anything.
//!
//! A return becomes a [`StateDigest`], and with its call a [`RunReport`]. The store keeps a short
//! log of each minion's [`Run`]s, and [`Assessment::of`] reads that log in the order of time. So the
//! order in which runs arrive does not matter.

mod assessment;
mod digest;
mod host_key;
mod report;
mod rhythm;
mod run_call;
mod run_log;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use assessment::{Assessment, Finding};
pub(crate) use digest::{NotableState, StateDigest, StateText};
pub(crate) use host_key::{HostFacts, long_host_key, minion_of, split_host_key};
pub(crate) use report::{Returns, RunReport};
pub(crate) use run_call::RunCall;
pub(crate) use run_log::{Run, prune};
pub(crate) use saltgate_api::status::{MinionStatus, StateKind, StateStatus};
pub(crate) use verdict::{StateSet, Verdict};

/// A time or a length of time in microseconds, which is how exact a jid is.
pub(crate) type Micros = i64;
pub(crate) const SECOND: Micros = 1_000_000;

/// Names a state by its module and id. Its name and function are left out, since mending a state
/// often changes them.
pub(crate) type StateKey = i64;

/// FNV-1a, which is quick enough for every state of every run. These digests are stored, so the
/// function must never change.
pub(crate) fn short_digest(parts: &[&str]) -> i64 {
    // No UTF-8 text holds the byte that ends each part.
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0xff]));
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.fold(0xcbf2_9ce4_8422_2325, step).cast_signed()
}

/// The first bytes of a text, with a mark if there were more.
fn clip(text: &str, most_bytes: usize) -> String {
    match text.len() <= most_bytes {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(most_bytes)]),
    }
}
