//! The `mine` runner.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::Run::Listing;
use super::matching::{MALFORMED_TARGET, UNRESOLVED_TARGET};
use super::{Native, task};
use crate::functions::context::{Context, FileContext, LargeAnswer};
use crate::model::{Lazy, MinionCall, Returned, Work};
use crate::salt::{MasterFiles, Source};

pub(super) const FUNCTIONS: &[Native] = &[
    Native::runner("mine.get", "tgt, fun, tgt_type=", Listing(get))
        .needs(&[Source::Keys, Source::MinionData, Source::Targets, Source::MineRules])
        .unless(&[UNRESOLVED_TARGET]),
    Native::runner("mine.update", "tgt, tgt_type=, clear=, mine_functions=", task!(update))
        .unless(&[MALFORMED_TARGET])
        .always_recorded(),
];

/// `{id: value}`, or for a list or several functions, `{function: {id: value}}`.
fn get(context @ FileContext { files, args, .. }: &FileContext) -> LargeAnswer {
    if args.given("tgt").is_none()
        || !matches!(args.value("fun"), Value::String(_) | Value::Array(_))
    {
        return Ok(json!({}).into());
    }
    let functions = BTreeSet::from_iter(args.texts("fun")?);
    let ids = files.cached_matches(args.target_type()?, &args.target(files, "")?)?;
    let ids = Vec::from_iter(ids);
    if let Some(only) =
        functions.first().filter(|_| functions.len() == 1 && !args.value("fun").is_array())
    {
        return Ok(values_of(files, only.clone(), ids).into());
    }
    // A function is listed only if some minion has it, so the files are read once to find out.
    let mut holders = IndexMap::<String, Vec<String>>::new();
    for id in ids {
        context.check_wanted()?;
        for (function, entry) in files.minion_data().mine(&id)? {
            if functions.contains(&function) && files.open_mine_entry(&entry)?.is_some() {
                holders.entry(function).or_default().push(id.clone());
            }
        }
    }
    Ok(Returned::map(
        holders.into_iter().map(|(name, ids)| (name.clone(), values_of(files, name, ids))),
    ))
}

fn values_of(files: &MasterFiles, function: String, ids: Vec<String>) -> Lazy {
    let files = files.for_lazy_reads();
    let read = move |id: &str| match files.minion_data().mine(id)?.get(&function) {
        Some(entry) => Ok(files.open_mine_entry(entry)?.map(Returned::Value)),
        None => Ok(None),
    };
    Lazy::by_id(ids, read).changing()
}

/// Salt takes `clear` and `mine_functions`, and never passes them on to the minions.
async fn update(context: Arc<Context>) -> LargeAnswer {
    let target = context.args.target(&context.master, "")?;
    let call = MinionCall::new(target, Work::one("mine.update", Vec::new()));
    Ok(context.returns_of(call, false).await?.into())
}
