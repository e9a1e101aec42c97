//! What a session may do, by its rules and by `netapi_enable_clients`.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Fleet, FleetError};
use crate::auth::Principal;
use crate::config::{JobClient, clients_of};
use crate::functions::refusal_as_job;
use crate::model::Family;
use crate::python::Glob;

/// What is worth offering to this session. Each call is still decided by itself, with its target
/// and arguments. Where the master decides, all that it might allow is true.
#[derive(Serialize, ToSchema)]
pub(crate) struct Permissions {
    run_minion_jobs: bool,
    run_runners: bool,
    run_wheel: bool,
    start_rollouts: bool,
    /// Rollouts of other users.
    list_all_rollouts: bool,
    /// Minion jobs of other users.
    cancel_jobs: bool,
    list_keys: bool,
    accept_keys: bool,
    reject_keys: bool,
    delete_keys: bool,
    /// Whether `GET /tasks` lists any.
    run_tasks: bool,
    /// Whether the rules grant tasks and nothing else. Such a user also reads their own runs.
    only_tasks: bool,
}

impl Fleet {
    pub async fn permissions(&self, who: &Principal) -> Result<Permissions, FleetError> {
        let reach = self.policy.reach(who);
        let viewer = self.policy.viewer(who);
        let config = self.master.config();
        let is_enabled = |clients| config.access.require_any(clients).is_ok();
        let has_wheel = is_enabled(clients_of(Family::Wheel));
        let has_any = async |family: Family| {
            let first = self.function_names(who, Some(family), Glob::new("*"), None, 1);
            Ok::<_, FleetError>(
                is_enabled(clients_of(family))
                    && (self.policy.has_full_rights(who) || !first.await?.items.is_empty()),
            )
        };
        let on_keys = |function| has_wheel && reach.names(Some(Family::Wheel), function);
        Ok(Permissions {
            run_minion_jobs: is_enabled(JobClient::Single.names()) && reach.has_minions(),
            run_runners: has_any(Family::Runner).await?,
            run_wheel: has_any(Family::Wheel).await?,
            start_rollouts: is_enabled(JobClient::Rollout.names())
                && reach.is_known()
                && reach.has_minions(),
            list_all_rollouts: viewer.sees_every_job(),
            cancel_jobs: is_enabled(JobClient::Single.names())
                && reach.names(None, "saltutil.kill_job"),
            list_keys: has_wheel && viewer.sees_keys(),
            accept_keys: on_keys("key.accept"),
            reject_keys: on_keys("key.reject"),
            delete_keys: on_keys("key.delete"),
            run_tasks: config.own.tasks.iter().any(|it| self.policy.grants_task(who, &it.name)),
            only_tasks: self.policy.has_only_tasks(who),
        })
    }

    /// Why no job of this function could run, whatever its target and arguments. No family means
    /// minions.
    pub async fn obstacle_to_run(
        &self,
        who: &Principal,
        family: Option<Family>,
        function: String,
    ) -> Result<Option<String>, FleetError> {
        let clients = family.map_or(JobClient::Single.names(), clients_of);
        if let Err(disabled) = self.master.config().access.require_any(clients) {
            return Ok(Some(disabled));
        }
        if let Some(refusal) = family.and_then(|family| refusal_as_job(family, &function)) {
            return Ok(Some(refusal.to_string()));
        }
        // A rule's regex can be slow on a long name, so it is kept off the async threads.
        let reach = self.policy.reach(who);
        let is_named = self.master.files(move |_| reach.names(family, &function)).await?;
        Ok((!is_named).then(|| "none of your rules allows this function".into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::Family::{Runner, Wheel};
    use crate::testing::{Site, user};

    #[tokio::test(start_paused = true)]
    async fn a_function_that_would_be_refused_has_an_obstacle() {
        let site = Site::with(json!({"netapi_enable_clients": ["local", "wheel"]})).await;
        for (who, family, function, words) in [
            ("ann", Some(Wheel), "key.finger", None),
            ("ann", Some(Wheel), "key.gen", Some("returns a secret")),
            ("ann", Some(Wheel), "config.apply", Some("empties")),
            ("ann", Some(Runner), "manage.up", Some("netapi_enable_clients")),
            ("bob", Some(Wheel), "key.finger", Some("none of your rules")),
            ("bob", None, "cmd.run", None),
            ("bob", None, "test.ping", Some("none of your rules")),
        ] {
            let who = user(who);
            let asking = site.gateway.fleet.obstacle_to_run(&who, family, function.into());
            let obstacle = asking.await.unwrap();
            assert_eq!(obstacle.is_some(), words.is_some(), "{function}");
            assert!(obstacle.unwrap_or_default().contains(words.unwrap_or_default()), "{function}");
        }
    }
}
