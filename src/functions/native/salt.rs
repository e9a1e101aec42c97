//! `salt.execute`: a minion job, published with the master's own rights.

use std::sync::Arc;

use serde_json::Value;

use super::matching::MALFORMED_TARGET;
use super::{FallbackCondition, Native, task};
use crate::functions::context::{Args, Context, Failure, LargeAnswer};
use crate::model::{Arguments, JOB_OPTIONS, Jid, MinionCall, Signature, Work};
use crate::python;

const PARAMS: &str = "tgt, fun, arg=, timeout=, tgt_type=, ret=, jid=, kwarg=, **kwargs";

pub(super) const FUNCTIONS: &[Native] = &[Native::runner("salt.execute", PARAMS, task!(execute))
    .unless(&[
        MALFORMED_TARGET,
        FallbackCondition {
            when: "an `arg` that is no list",
            holds: |_, args| work(args).is_none(),
        },
        FallbackCondition {
            when: "a keyword that is no option of a job",
            holds: |_, args| has_others(args),
        },
    ])
    .always_recorded()];

fn has_others(args: &Args) -> bool {
    let params = Signature::declared(PARAMS).params;
    let options = JOB_OPTIONS.into_iter().chain(["full_return", "gather_job_timeout"]);
    let known: Vec<_> = options.chain(params.iter().map(String::as_str)).collect();
    args.0.keywords.keys().any(|name| !known.contains(&name.as_str()))
}

fn work(args: &Args) -> Option<Work> {
    let positional = args.given("arg").map_or(Some(Vec::new()), |arg| arg.as_array().cloned())?;
    let keywords = args.given("kwarg").map(|kwarg| kwarg.as_object().cloned());
    let keywords = keywords.unwrap_or(Some(Default::default()))?;
    Work::from_wire(args.value("fun"), &Value::from(Arguments { positional, keywords }.into_wire()))
}

async fn execute(context: Arc<Context>) -> LargeAnswer {
    let args = &context.args;
    let wrong = |problem: &str| Failure::Arguments(problem.into());
    let work = work(args).ok_or_else(|| wrong("'fun' must name a function"))?;
    let jid = |given: &Value| {
        Jid::parse(&python::text(given))
            .ok_or_else(|| wrong("'jid' must be a UTC time as 20 digits"))
    };
    let option = |name: &str| Some((name.into(), args.0.keywords.get(name)?.clone()));
    let call = MinionCall {
        returners: args.optional_text("ret")?.unwrap_or_default(),
        options: JOB_OPTIONS.into_iter().filter_map(option).collect(),
        jid: args.given("jid").map(jid).transpose()?,
        timeout: args.seconds("timeout")?,
        gather_timeout: args.seconds("gather_job_timeout")?,
        ..MinionCall::new(args.target(&context.master, "")?, work)
    };
    Ok(context.returns_of(call, args.flag("full_return", false)).await?.into())
}
