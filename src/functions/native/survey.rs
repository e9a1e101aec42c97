//! The `survey` runner. `diff` differs from `hash` only in what it prints on a terminal.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::json;

use super::{FallbackCondition, Native, task};
use crate::functions::context::{Answer, Args, Context, Failure};
use crate::model::{Arguments, MinionCall, Target, TargetType, Work};
use crate::python;
use crate::salt::Master;

pub(super) const FUNCTIONS: &[Native] = &[surveys("survey.hash"), surveys("survey.diff")];

const fn surveys(name: &'static str) -> Native {
    Native::runner(name, "*args, **kwargs", task!(pools))
        .unless(&[FallbackCondition {
            when: "a malformed target, or no function",
            holds: |master, args| job(master, args).is_none(),
        }])
        .always_recorded()
}

fn job(master: &Master, args: &Args) -> Option<MinionCall> {
    let [expression, function, rest @ ..] = &args.0.positional[..] else { return None };
    let kind =
        if args.value("tgt_type") == "pcre" { TargetType::Pcre } else { TargetType::Compound };
    let target = Target::parse(kind, expression, None, &master.settings().nodegroups).ok()?;
    let mut keywords = args.0.keywords.clone();
    keywords
        .retain(|name, _| !name.starts_with('_') && name != "tgt_type" && name != "survey_sort");
    let arg = Arguments { positional: rest.to_vec(), keywords }.into_wire();
    Some(MinionCall::new(target, Work::one(function.as_str()?, arg)))
}

/// The minions grouped by what they returned, the largest group first.
async fn pools(context: Arc<Context>) -> Answer {
    let call = job(&context.master, &context.args)
        .ok_or_else(|| Failure::Arguments("a target and a function must be given".into()))?;
    let returns = context.returns_of(call, false).await?.entries();
    let grouping = context.with_files(|_| {
        let mut pools = IndexMap::<String, Vec<String>>::new();
        for entry in returns {
            let (id, value) = entry?;
            pools.entry(python::text(&value.into_value()).into()).or_default().push(id);
        }
        pools.values_mut().for_each(|pool| pool.sort());
        pools.sort_by(|_, one, _, other| one[0].cmp(&other[0]));
        Ok(pools)
    });
    let mut pools = grouping.await?;
    if context.args.value("survey_sort") == "up" {
        pools.sort_by_cached_key(|_, pool| pool.len());
    } else {
        pools.sort_by_cached_key(|_, pool| Reverse(pool.len()));
    }
    Ok(pools.into_iter().map(|(result, pool)| json!({"pool": pool, "result": result})).collect())
}
