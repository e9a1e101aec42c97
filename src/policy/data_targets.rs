//! A target that matches on grains or pillar reveals their values, so it needs the right to read
//! them.

use std::io;

use serde_json::Value;

use super::minions::admitted_everywhere;
use super::rules::{MinionRule, Rules};
use super::{Policy, Refusal, Viewer, denied};
use crate::auth::Principal;
use crate::model::{Bank, Matcher, Style, Work};
use crate::salt::{DataFields, MinionData, Withheld};

/// Whether `matcher` reads `bank`. With `patterns_only`, a match on an exact value does not count.
fn tests(matcher: &Matcher, bank: Bank, patterns_only: bool) -> bool {
    match matcher {
        Matcher::Glob(..) | Matcher::Regex(_) | Matcher::List(_) | Matcher::Opaque => false,
        Matcher::Data(test) => {
            let is_pattern =
                test.style == Style::Regex || test.expression.contains(['*', '?', '[']);
            test.bank == bank && (is_pattern || !patterns_only)
        }
        Matcher::Subnet(_) => bank == Bank::Grains,
        Matcher::Not(inner) => tests(inner, bank, patterns_only),
        Matcher::All(parts) | Matcher::Any(parts) => {
            parts.iter().any(|part| tests(part, bank, patterns_only))
        }
    }
}

impl Viewer {
    /// The data of these minions that the target tests and the user may not read.
    pub fn withheld(
        &self,
        data: &MinionData,
        matcher: &Matcher,
        ids: &[String],
    ) -> io::Result<Withheld> {
        // An exact grain match such as `role:web` is allowed: it is the usual way to name minions,
        // and cannot be used to guess a value letter by letter.
        let of = |bank| match tests(matcher, bank, bank == Bank::Grains) {
            true => self.may_not_read(data, bank, ids),
            false => Ok(Default::default()),
        };
        Ok(Withheld { grains: of(Bank::Grains)?, pillar: of(Bank::Pillar)? })
    }
}

impl Policy {
    pub fn refuses_on_any_target(&self, who: &Principal, work: &Work) -> bool {
        self.blacklist().forbids(&who.identity, work)
            || (self.rules(who))
                .is_none_or(|rules| admitted_everywhere(&rules, work, MinionRule::admits).is_err())
    }

    /// Refuses rules for a new API key whose targets would let its maker guess data letter by
    /// letter, from the minions that the key lists.
    pub async fn check_key_targets(&self, who: &Principal, list: &[Value]) -> Result<(), Refusal> {
        let rules = Rules::compile(list, &self.master.settings().nodegroups);
        let targets = rules.minions.iter().filter_map(|rule| rule.target.as_ref());
        let viewer = self.viewer(who);
        let is_tested = |bank| targets.clone().any(|target| tests(target, bank, true));
        let banks: Vec<_> =
            [Bank::Grains, Bank::Pillar].into_iter().filter(|bank| is_tested(*bank)).collect();
        if banks.is_empty() || self.has_full_rights(who) {
            return Ok(());
        }
        let fields = DataFields::default().with_targets(viewer.rule_targets());
        let external = self.master.load_accepted_data(fields).await.map_err(io::Error::other)?;
        let unreadable = self.master.files(move |files| {
            let data = files.minion_data_with(&external);
            let own = viewer.may_target(&data, files.accepted()?.ids)?;
            for bank in banks {
                if !viewer.may_not_read(&data, bank, &own)?.is_empty() {
                    return Ok(Some(bank));
                }
            }
            io::Result::Ok(None)
        });
        let Some(bank) = unreadable.await?? else { return Ok(()) };
        let (name, function) = match bank {
            Bank::Grains => ("grains", "grains.items"),
            Bank::Pillar => ("pillar", "pillar.items"),
        };
        Err(denied(
            who,
            format!(
                "an API key's rule that matches {name} by a pattern needs `{function}` on all your minions; give a whole value, or ids"
            ),
        ))
    }
}
