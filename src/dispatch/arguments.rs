//! Arguments that must reach their function exactly as the caller gave them.

use serde_json::Value;

use super::{Cause, DispatchError};
use crate::model::secrets::{MASK, has_mask};
use crate::model::{Arguments, JobKind, KEYWORD_MARK, Map, STATE_EVENTS, Work};

/// The functions that fire an event after each state, each with how many positional arguments come
/// before its `state_events`. `state.sls_id` takes the keyword too, but its events have no jid.
const WITH_PROGRESS: [(&str, usize); 4] =
    [("state.apply", 1), ("state.highstate", 2), ("state.sls", 5), ("state.test", 1)];

fn invalid<T>(why: impl Into<String>) -> Result<T, DispatchError> {
    Err(Cause::InvalidArguments(why.into()).into())
}

/// The work of a minion job. Refuses arguments that Salt's wire would alter.
pub(crate) fn exact_work(
    function: &str,
    args: Vec<Value>,
    kwargs: Map,
) -> Result<Work, DispatchError> {
    let arguments = Arguments { positional: args, keywords: kwargs };
    if function.is_empty() {
        return invalid("`function` must not be empty");
    }
    require_exact(&arguments)?;
    Ok(Work::one(function, arguments.into_wire()))
}

/// Refuses arguments that a minion would not get as they are.
pub(crate) fn require_exact(arguments: &Arguments) -> Result<(), DispatchError> {
    refuse_masks(arguments)?;
    if let Some(at) = arguments.positional.iter().position(Arguments::is_read_as_keyword) {
        return invalid(format!(
            "a minion would read `args[{at}]` as a keyword; pass it in `kwargs`, under its parameter's name"
        ));
    }
    if arguments.keywords.contains_key(KEYWORD_MARK) {
        return invalid("`kwargs` cannot hold `__kwarg__`");
    }
    Ok(())
}

/// Adds the keyword that makes minions report their progress. Call it before the job is approved,
/// so that the user's rules judge exactly what is published.
pub(crate) fn ask_for_progress(
    kind: JobKind,
    function: &str,
    args: &[Value],
    kwargs: &mut Map,
) -> Result<(), DispatchError> {
    if kind != JobKind::Minion {
        return invalid(
            "`progress` is only for minion jobs; an orchestration shows its steps without it, at `GET /jobs/{jid}/steps`",
        );
    }
    let Some((_, most_args)) = WITH_PROGRESS.iter().find(|(name, _)| *name == function) else {
        let names = WITH_PROGRESS.map(|(name, _)| name).join(", ");
        return invalid(format!("`progress` is only for these functions: {names}"));
    };
    if args.len() > *most_args {
        return invalid(format!(
            "with `progress`, `{function}` takes at most {most_args} of `args`; pass the others in `kwargs`"
        ));
    }
    if *kwargs.entry(STATE_EVENTS).or_insert(true.into()) != true {
        return invalid("`progress` needs `kwargs.state_events` to be true, or left out");
    }
    Ok(())
}

/// Refuses arguments that hold the mask. A job copied from the history and run again would
/// otherwise get the mask in place of a secret.
pub(super) fn refuse_masks(arguments: &Arguments) -> Result<(), DispatchError> {
    let in_args = arguments.positional.iter().position(has_mask).map(|at| format!("args[{at}]"));
    let keyword = arguments.keywords.iter().find(|(_, value)| has_mask(value));
    match in_args.or(keyword.map(|(name, _)| format!("kwargs.{name}"))) {
        Some(place) => invalid(format!(
            "`{place}` holds `{MASK}`, which stands for a value that is no longer stored; give that value again"
        )),
        None => Ok(()),
    }
}
