//! The tasks, and the rules that grant them.

use std::sync::Arc;

use serde_json::Value;

use super::Report;
use crate::auth::RightsResolver;
use crate::config::{Config, JobClient, Task, clients_of};
use crate::model::{Family, as_list};
use crate::policy;

pub(super) fn check(report: &mut Report, config: &Arc<Config>) {
    for task in &config.own.tasks {
        match config.access.require_any(clients_for(task)) {
            Ok(()) => report.ok(format!("the task `{}` has the digest {}", task.name, task.digest)),
            Err(remedy) => report.problem(format!("the task `{}` cannot run", task.name), remedy),
        }
    }
    let decider = RightsResolver::new(Arc::clone(config));
    for (eauth, users) in config.access.backends() {
        let entries = users.as_object().into_iter().flatten();
        for (name, list) in entries.filter(|(name, _)| !name.starts_with('^')) {
            let whose = format!("`{}` in `external_auth.{eauth}`", name.escape_debug());
            let list = as_list(list);
            for sentence in policy::loose_argument_rules(list) {
                report.note(format!("for {whose}, {sentence}"));
            }
            let in_python = decider.rules_in_python(eauth);
            let in_python = in_python.filter(|_| !config.access.keeps_usable_rules());
            grants(report, config, &whose, list, in_python.or(decider.needs_master(list)));
            if config.own.issuer(eauth).is_none() {
                spelling(report, &whose, list);
            }
        }
    }
}

fn clients_for(task: &Task) -> &'static [&'static str] {
    let client = if task.rollout.is_some() { JobClient::Rollout } else { JobClient::Single };
    Family::of(task.call.kind).map_or(client.names(), clients_of)
}

fn grants(
    report: &mut Report,
    config: &Config,
    whose: &str,
    list: &[Value],
    why_master_decides: Option<String>,
) {
    for task in policy::granted_tasks(list) {
        if config.own.task(&task).is_none() {
            report.problem(
                format!("{whose} is granted the task `{task}`, which is not defined"),
                "add it under `saltgate.tasks`, or remove the rule",
            );
        } else if let Some(why) = &why_master_decides {
            report.problem(
                format!("{whose} cannot run the task `{task}`, since the master decides their calls: {why}"),
                "grant it to a login whose rules the gateway can read",
            );
        }
    }
}

/// Salt reads a rule that is plain text as a pattern for functions on every minion, and passes a
/// list of functions if one of them matches. It finds no function beneath the other spelling.
fn spelling(report: &mut Report, whose: &str, list: &[Value]) {
    let as_text: Vec<_> = list.iter().filter(|rule| rule.is_string()).cloned().collect();
    if let Some(task) = policy::granted_tasks(&as_text).first() {
        report.note(format!(
            "Salt reads the rule `@task:{task}` of {whose} as a function's name, which a client of the master's own port can misuse; if that user can reach it, write `'@task:{task}': []`"
        ));
    }
}
