//! The functions of the `manage` runner that ask the minions.

use std::cmp::Ordering;
use std::sync::Arc;

use serde_json::{Value, json};

use super::matching::MALFORMED_TARGET;
use super::{FallbackCondition, Native, key, task};
use crate::functions::context::{Answer, Context, Failure};
use crate::jobs::MinionResult;
use crate::model::{MinionCall, Outcome, Target, Work};
use crate::python;
use crate::salt::{KeyState, Source, Version};

pub(super) const FUNCTIONS: &[Native] = &[
    Native::runner(
        "manage.status",
        "output=, tgt=, tgt_type=, timeout=, gather_job_timeout=",
        task!(status),
    )
    .unless(&[MALFORMED_TARGET]),
    Native::runner("manage.up", "tgt=, tgt_type=, timeout=, gather_job_timeout=", task!(up))
        .unless(&[MALFORMED_TARGET]),
    Native::runner(
        "manage.down",
        "removekeys=, tgt=, tgt_type=, timeout=, gather_job_timeout=",
        task!(down),
    )
    .unless(&[MALFORMED_TARGET, KEYS_OUT_OF_REACH])
    .always_recorded(),
    Native::runner("manage.versions", "", task!(versions)).unless(&[FallbackCondition {
        when: "a master whose installation was not found",
        holds: |files, _| files.install().is_err(),
    }]),
];

const KEYS_OUT_OF_REACH: FallbackCondition = FallbackCondition {
    when: "`removekeys`, where `key.delete` is not native",
    holds: |files, args| {
        let obstacle = || files.obstacle(Source::Keys).or(files.obstacle(Source::Cache));
        args.flag("removekeys", false) && obstacle().or(files.replacement("wheel", "key")).is_some()
    },
};

/// The result of each accepted minion that the job was for, by id.
async fn ask(context: &Context, call: MinionCall) -> Result<Vec<(String, MinionResult)>, Failure> {
    let job = context.run_on_minions(call).await?;
    let mut results = job.map(|job| job.settled(0)).unwrap_or_default();
    results.retain(|(_, result)| !result.keyless && result.outcome != Outcome::NotTargeted);
    results.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(results)
}

/// Those that answer a ping, and those that do not.
async fn ping(context: &Context) -> Result<[Vec<String>; 2], Failure> {
    let args = &context.args;
    let call = MinionCall {
        timeout: args.seconds("timeout")?,
        gather_timeout: args.seconds("gather_job_timeout")?,
        ..MinionCall::new(args.target(&context.master, "*")?, Work::one("test.ping", Vec::new()))
    };
    let results = ask(context, call).await?;
    Ok([true, false].map(|answered| {
        let those = results.iter().filter(|(_, result)| result.answer.is_some() == answered);
        those.map(|(id, _)| id.clone()).collect()
    }))
}

async fn status(context: Arc<Context>) -> Answer {
    let [up, down] = ping(&context).await?;
    Ok(json!({"up": up, "down": down}))
}

async fn up(context: Arc<Context>) -> Answer {
    let [up, _] = ping(&context).await?;
    Ok(up.into())
}

async fn down(context: Arc<Context>) -> Answer {
    let connection = context.master.connection()?;
    let [_, down] = ping(&context).await?;
    if context.args.flag("removekeys", false) && !down.is_empty() {
        // While the master is away every minion is silent.
        if context.master.connection()? != connection {
            let problem = "the master went away during the ping, so no key was removed";
            return Err(Failure::raised("SaltClientError", problem));
        }
        let everywhere = KeyState::ALL.map(|state| (state, down.clone()));
        key::carry_out(&context, everywhere.into(), None).await?;
    }
    Ok(down.into())
}

async fn versions(context: Arc<Context>) -> Answer {
    let parse = |text: &str| {
        let wrong = || format!("Unable to parse version string: {text:?}");
        Version::parse(text).ok_or_else(|| Failure::raised("ValueError", wrong()))
    };
    let install = context.master.install().map_err(Failure::invocation)?;
    let own = parse(&install.version)?;
    let call = MinionCall::new(Target::glob("*"), Work::one("test.version", Vec::new()));
    let mut groups = json!({});
    for (id, result) in ask(&context, call).await? {
        let version = result.value().filter(|_| result.outcome == Outcome::Succeeded);
        let parsed = version.as_ref().map(|version| parse(&python::text(version))).transpose()?;
        let label = match parsed.map(|version| version.cmp(&own)) {
            None => "Minion offline",
            Some(Ordering::Less) => "Minion requires update",
            Some(Ordering::Equal) => "Up to date",
            Some(Ordering::Greater) => "Minion newer than master",
        };
        groups[label][id] = version.unwrap_or(Value::Bool(false));
    }
    groups["Master"] = install.version.as_str().into();
    Ok(groups)
}
