//! What an API key with certain rules could do, before it is made.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Fleet, FleetError};
use crate::auth::{KeyInUse, Principal};
use crate::policy::{Refusal, Viewer};
use crate::salt::{DataFields, MasterFiles, MinionData};

const MOST_NAMED: usize = 20;

/// What one rule of an API key would grant.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct RuleGrant {
    /// The rule as it was read.
    #[schema(example = json!({"web*": ["test.ping"]}))]
    rule: Value,
    /// What both it and your own rules allow, in the form of `external_auth`. It may be empty.
    allows: Vec<Value>,
    /// How many accepted minions it reaches now. Null for a rule that starts with `@`, and for a
    /// target that tests data which you may not read.
    #[schema(required)]
    minion_count: Option<usize>,
    /// The first 20 of those minions.
    minions: Vec<String>,
}

fn is_for_minions(rule: &Value) -> bool {
    let scope = rule.as_str().or_else(|| rule.as_object()?.keys().next().map(String::as_str));
    scope.is_some_and(|scope| !scope.starts_with('@'))
}

/// The minions that `key` may target, unless that would reveal data which `owner` may not read.
fn reach(
    files: &MasterFiles,
    data: &MinionData,
    owner: &Viewer,
    key: &Viewer,
) -> Result<Option<Vec<String>>, FleetError> {
    let own = owner.may_target(data, files.accepted()?.ids)?;
    for target in key.rule_targets() {
        if !owner.withheld(data, target, &own)?.is_empty() {
            return Ok(None);
        }
    }
    Ok(Some(key.may_target(data, own)?))
}

impl Fleet {
    /// One grant for each rule. The rules must have passed `policy::check_key_rules`.
    pub async fn preview_api_key(
        &self,
        who: &Principal,
        rules: &[Value],
    ) -> Result<Vec<RuleGrant>, FleetError> {
        self.policy.check_key_targets(who, rules).await?;
        let unreadable = || Refusal::Denied("only the master can read your rules".into());
        let mut grants = Vec::new();
        let mut keys = Vec::new();
        for rule in rules {
            let mut holder = who.clone();
            let key = holder.key.get_or_insert(KeyInUse { id: String::new(), limits: Vec::new() });
            key.limits.push(vec![rule.clone()]);
            let allows = self.policy.effective_rules(&holder).ok_or_else(unreadable)?;
            let rule = rule.clone();
            grants.push(RuleGrant { rule, allows, minion_count: None, minions: Vec::new() });
            keys.push(self.policy.viewer(&holder));
        }
        let owner = self.policy.viewer(who);
        let targets = keys.iter().chain([&owner]).flat_map(Viewer::rule_targets);
        let fields = DataFields::default().with_targets(targets);
        let external = self.master.load_accepted_data(fields).await?;
        let matching = self.master.files(move |files| -> Result<_, FleetError> {
            let data = files.minion_data_with(&external);
            for (grant, key) in grants.iter_mut().zip(&keys) {
                if is_for_minions(&grant.rule)
                    && let Some(mut minions) = reach(files, &data, &owner, key)?
                {
                    grant.minion_count = Some(minions.len());
                    minions.truncate(MOST_NAMED);
                    grant.minions = minions;
                }
            }
            Ok(grants)
        });
        matching.await?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::as_list;
    use crate::policy::check_key_rules;
    use crate::testing::fleet::user_with;
    use crate::testing::{Site, user};

    #[tokio::test(start_paused = true)]
    async fn each_rule_is_cut_to_its_owners_and_names_its_minions() {
        let site = Site::start().await;
        let preview = async |who, rules| {
            let grants = site.gateway.fleet.preview_api_key(&who, as_list(&rules)).await.unwrap();
            let each = grants.into_iter().map(|it| json!([it.allows, it.minion_count, it.minions]));
            json!(each.collect::<Vec<_>>())
        };
        assert_eq!(
            preview(user("ann"), json!(["test.ping", {"web*": ["test.ping"]}, "@jobs"])).await,
            json!([
                [["test.ping"], 3, ["db1", "web1", "web2"]],
                [[{"web*": ["test.ping"]}], 2, ["web1", "web2"]],
                [["@jobs"], null, []],
            ])
        );
        let limited = preview(user("bob"), json!(["cmd.run", "@wheel"])).await;
        assert_eq!(limited[0], json!([[{"web*": ["cmd.run"]}], 2, ["web1", "web2"]]));
        assert_eq!(limited[1], json!([[], null, []]));

        // Whether a guess at pillar is right must not show.
        let guess = preview(user_with(json!(["test.*"])), json!([{"I@pin:1": ["test.ping"]}]));
        assert_eq!(guess.await[0][1], json!(null));
    }

    #[test]
    fn a_target_in_the_place_of_a_function_is_refused() {
        let check = |rule| check_key_rules(&[json!("test.ping"), json!(rule)], &Default::default());
        for target in ["web*", "web-1", "db?", "G@role:web", "web* and db*", "web*.example.org"] {
            assert!(check(target).unwrap_err().contains("on every minion"), "{target}");
        }
        for function in [".*", "test.*", "test", r"^state\.(apply|sls)$", "pkg.list_*", "@task:a-b"]
        {
            assert_eq!(check(function), Ok(()), "{function}");
        }
    }
}
