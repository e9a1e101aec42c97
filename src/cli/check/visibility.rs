//! Who sees only the outline of other users' jobs, and what nobody can read later.

use super::Report;
use crate::config::Config;
use crate::model::as_list;
use crate::policy;

pub(super) fn check(report: &mut Report, config: &Config) {
    if !config.master.job_cache {
        report.note("`job_cache` is off, so returns and secret arguments reach only those who wait or listen for events");
    } else if !config.master.runner_returns {
        report.note("`runner_returns` is off, so a runner's return reaches only those who wait or listen for events; `jobs.lookup_jid` does not find it");
    }
    for (eauth, users) in config.access.backends() {
        let entries = users.as_object().into_iter().flatten();
        let names: Vec<_> = entries
            .filter(|(name, _)| !name.starts_with('^'))
            .filter(|(_, list)| {
                policy::shows_only_outlines(as_list(list), &config.master.nodegroups)
            })
            .map(|(name, _)| format!("`{}`", name.escape_debug()))
            .collect();
        if !names.is_empty() {
            report.note(format!(
                "in `external_auth.{eauth}`, the rules of {} show other users' jobs without arguments and returns; `jobs.lookup_jid` shows them whole",
                names.join(", ")
            ));
        }
    }
}
