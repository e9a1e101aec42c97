//! Changes minion keys on the chosen masters, and says where a key remains.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use saltgate_api::keys::{
    AcceptedKeys, KeyAcceptance, KeyChangeOutcome, KeyChangePart, KeyChangeReport, KeyToAccept,
    RemainingKey,
};
use saltgate_api::masters::MasterChoice;
use serde::{Deserialize, Serialize};

use super::keys::{FoundKey, KeyChange};
use super::{ExpectedKey, Fleet, FleetError, KeyStatus};
use crate::auth::Principal;
use crate::background::boxed;
use crate::policy::Refusal;
use crate::registry::MasterEntry;
use crate::relay::{Asked, ErrorKind, Relay, RemoteError, Request};

/// How long a change waits for the inventory to show it, so that the next list does on any gateway.
const INVENTORY_WAIT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct ChangeKeys {
    change: KeyChange,
    keys: Vec<(String, ExpectedKey)>,
}

type Outcome = Result<FoundKey, RemoteError>;

impl Request for ChangeKeys {
    const KIND: &'static str = "change_keys";
    const CHANGES: bool = true;

    /// In the order of the keys.
    type Answer = Vec<Outcome>;
}

/// One key's outcome on each master that was asked.
struct Outcomes(Vec<(String, Outcome)>);

impl Outcomes {
    fn changed(&self) -> Option<&FoundKey> {
        self.0.iter().find_map(|(_, outcome)| outcome.as_ref().ok())
    }

    fn failures(&self) -> impl Iterator<Item = RemoteError> {
        let failures = self.0.iter().filter_map(|(name, it)| Some((name, it.as_ref().err()?)));
        let failures = failures.filter(|(_, error)| error.kind != ErrorKind::NotFound);
        failures.map(|(name, error)| match self.0.len() {
            1 => error.clone(),
            _ => error.clone().of_master(name),
        })
    }

    /// Why no master has changed it. A doubt outranks all else, since the change may yet happen.
    fn error(&self) -> RemoteError {
        let failures: Vec<_> = self.failures().collect();
        let kinds = failures.iter().map(|error| error.kind);
        match kinds.min_by_key(|kind| (*kind != ErrorKind::Unknown, kind.is_refusal())) {
            Some(kind) => RemoteError::new(
                kind,
                Vec::from_iter(failures.into_iter().map(|it| it.message)).join("; "),
            ),
            None => FleetError::UnknownKey.into(),
        }
    }

    fn parts(&self) -> Vec<KeyChangePart> {
        let part = |(name, outcome): &(String, Outcome)| KeyChangePart {
            name: name.clone(),
            outcome: match outcome.as_ref().map_err(|error| error.kind) {
                Ok(_) => KeyChangeOutcome::Changed,
                Err(ErrorKind::NotFound) => KeyChangeOutcome::NoKey,
                Err(ErrorKind::Unavailable) => KeyChangeOutcome::NotReached,
                Err(ErrorKind::Unknown) => KeyChangeOutcome::Unknown,
                Err(_) => KeyChangeOutcome::Refused,
            },
            reason: outcome.as_ref().err().map(|error| error.message.clone()),
        };
        self.0.iter().map(part).collect()
    }

    /// Whether this master has said that it no longer has the key as it was.
    fn is_settled_on(&self, master: &str) -> bool {
        self.0.iter().any(|(name, outcome)| {
            name == master && outcome.as_ref().err().is_none_or(|it| it.kind == ErrorKind::NotFound)
        })
    }
}

/// What the other masters have of the keys that were changed.
#[derive(Default)]
struct Remains {
    keys: Vec<RemainingKey>,
    warnings: Vec<String>,
}

fn unknown_on(master: &MasterEntry) -> String {
    format!(
        "The master {} has not reported its minion keys lately, so it is unknown what it has now.",
        master.name
    )
}

impl Fleet {
    pub fn serve_key_changes(self: &Arc<Self>, relay: &Relay) {
        relay.serve(self, Self::change_keys_here);
    }

    async fn change_keys_here(
        self: Arc<Self>,
        asked: Asked,
        request: ChangeKeys,
    ) -> Result<Vec<Outcome>, RemoteError> {
        let mut outcomes = Vec::new();
        for (id, expected) in request.keys {
            let changing = async {
                asked.deadline.check()?;
                Ok(self.change_key(&asked.who, &id, request.change, expected).await?)
            };
            outcomes.push(changing.await);
        }
        if outcomes.iter().any(Result::is_ok) {
            self.store_inventory().await;
        }
        Ok(outcomes)
    }

    /// If it fails, the next beat makes up for it.
    async fn store_inventory(&self) {
        if self.registry.has_several() {
            let _ = tokio::time::timeout(INVENTORY_WAIT, self.registry.beat()).await;
        }
    }

    /// The outcomes of each key. Without `masters`, only this gateway's master is asked.
    async fn ask_to_change(
        &self,
        who: &Principal,
        masters: Option<&MasterChoice>,
        mut request: ChangeKeys,
    ) -> Result<Vec<Outcomes>, FleetError> {
        boxed(async move {
            let mut names = vec![self.registry.own_name().to_string()];
            if let Some(choice) = masters {
                let chosen = self.registry.choose(choice).await?;
                names = chosen.iter().map(|entry| entry.name.to_string()).collect();
                for (id, expected) in &mut request.keys {
                    self.use_common_fingerprint(id, expected).await;
                }
            }
            let answers = self.relay.ask_each(who, &names, &request).await;
            let outcomes_of = |place: usize| {
                let on_each = answers.iter().map(|(name, answer)| {
                    let lacking =
                        || Err(RemoteError::new(ErrorKind::Unknown, "its answer is incomplete"));
                    let outcomes = answer.as_ref().map_err(Clone::clone);
                    (
                        name.clone(),
                        outcomes.and_then(|all| all.get(place).cloned().unwrap_or_else(lacking)),
                    )
                });
                Outcomes(on_each.collect())
            };
            Ok((0..request.keys.len()).map(outcomes_of).collect())
        })
        .await
    }

    /// Replaces a fingerprint as this master shows it with the one that every master takes.
    async fn use_common_fingerprint(&self, id: &str, expected: &mut ExpectedKey) {
        let Some(given) = &expected.fingerprint else { return };
        let keys = self.keys_of(id).await.unwrap_or_default();
        if let Some(found) = keys.into_iter().find(|found| found.has_fingerprint(given)) {
            expected.fingerprint = Some(found.identity);
        }
    }

    /// Holds a change without a fingerprint to one host, so that it spares another with the same id.
    /// It comes before any approval, so it reads only the keys that the user may list. True if they
    /// must name the host themselves, since only a master whose keys they cannot see can have it.
    async fn hold_to_one_host(
        &self,
        who: &Principal,
        masters: &MasterChoice,
        id: &str,
        expected: &mut ExpectedKey,
    ) -> Result<bool, FleetError> {
        let views = self.registry.views(who, masters, None).await?;
        if views.parts.len() < 2 {
            return Ok(false);
        }
        let mut hosts = HashSet::new();
        for view in views.masters.iter().filter(|view| view.may_list_keys) {
            let mut keys = view.inventory.keys_of(id).iter();
            let key = keys.find(|key| expected.state.is_none_or(|it| it == key.state));
            hosts.extend(key.map(|key| key.fingerprint.clone()));
        }
        if hosts.len() > 1 {
            return Err(FleetError::Conflict(
                "these masters have different minion keys under this id, so nothing was changed; give the `fingerprint` of the one that you mean".into(),
            ));
        }
        let readable = views.masters.iter().filter(|view| view.may_list_keys).count();
        let is_hidden = hosts.is_empty() && readable < views.parts.len();
        // No key has the empty fingerprint, so each master then gives its verdict and changes nothing.
        // If nothing is hidden, a key that no inventory has is too new for the copies.
        expected.fingerprint = hosts.into_iter().next().or_else(|| is_hidden.then(String::new));
        Ok(is_hidden)
    }

    /// Gives the key as it is afterwards, or as it was before it was deleted. There is a report if
    /// `masters` is given, or another master may still have the key as it was.
    pub async fn change_key_on(
        &self,
        who: &Principal,
        masters: Option<&MasterChoice>,
        id: &str,
        change: KeyChange,
        mut expected: ExpectedKey,
    ) -> Result<(FoundKey, Option<KeyChangeReport>), FleetError> {
        let outcomes = match masters {
            None => {
                let key = self.change_key(who, id, change, expected).await?;
                self.store_inventory().await;
                Outcomes(vec![(self.registry.own_name().to_string(), Ok(key))])
            }
            Some(choice) => {
                let needs_fingerprint = expected.fingerprint.is_none()
                    && self.hold_to_one_host(who, choice, id, &mut expected).await?;
                let request = ChangeKeys { change, keys: vec![(id.into(), expected)] };
                let mut outcomes = self.ask_to_change(who, masters, request).await?;
                let outcomes = outcomes.pop().ok_or(FleetError::UnknownKey)?;
                if needs_fingerprint && outcomes.failures().any(|it| it.kind == ErrorKind::Conflict)
                {
                    let why = "not all of these masters show you their minion keys with `key.list_all`, so give the minion key's `fingerprint`";
                    return Err(Refusal::Denied(why.into()).into());
                }
                outcomes
            }
        };
        let key = outcomes.changed().cloned().ok_or_else(|| outcomes.error())?;
        let Remains { keys, warnings: of_remains } =
            self.remains(who, std::slice::from_ref(&outcomes), change).await;
        let failures = outcomes.failures().map(|error| as_sentence(&error.message));
        let warnings: Vec<_> = failures.chain(of_remains).collect();
        let report = (masters.is_some() || !warnings.is_empty()).then(|| KeyChangeReport {
            masters: outcomes.parts(),
            remains: keys,
            warnings,
        });
        Ok((key, report))
    }

    /// Each key must be pending, and have its fingerprint. It fails only if no key was accepted for
    /// a reason that is not the key's own.
    pub async fn accept_keys(
        &self,
        who: &Principal,
        masters: Option<&MasterChoice>,
        keys: Vec<KeyToAccept>,
    ) -> Result<AcceptedKeys, FleetError> {
        let held = keys.iter().map(|key| {
            let fingerprint = Some(key.fingerprint.clone());
            (key.id.clone(), ExpectedKey { state: Some(KeyStatus::Pending), fingerprint })
        });
        let request = ChangeKeys { change: KeyChange::Accept, keys: held.collect() };
        let outcomes = self.ask_to_change(who, masters, request).await?;
        let is_hopeless = |it: &Outcomes| {
            it.changed().is_none()
                && matches!(it.error().kind, ErrorKind::Forbidden | ErrorKind::Unavailable)
        };
        if let Some(first) = outcomes.first().filter(|_| outcomes.iter().all(is_hopeless)) {
            return Err(first.error().into());
        }
        let mut warnings = Vec::new();
        for outcomes in outcomes.iter().filter(|outcomes| outcomes.changed().is_some()) {
            warnings.extend(outcomes.failures().map(|error| as_sentence(&error.message)));
        }
        warnings.sort_unstable();
        warnings.dedup();
        warnings.extend(self.remains(who, &outcomes, KeyChange::Accept).await.warnings);
        let items = keys.into_iter().zip(&outcomes).map(|(key, outcomes)| KeyAcceptance {
            id: key.id,
            fingerprint: key.fingerprint,
            accepted: outcomes.changed().is_some(),
            reason: outcomes.changed().is_none().then(|| outcomes.error().message),
        });
        Ok(AcceptedKeys { items: items.collect(), warnings })
    }

    async fn may_list_keys_on(&self, who: &Principal, master: &str) -> bool {
        let choice = MasterChoice::Named(vec![master.into()]);
        let views = boxed(self.registry.views(who, &choice, None)).await;
        views.is_ok_and(|views| views.masters.iter().any(|view| view.may_list_keys))
    }

    /// It cannot fail, since the keys have been changed.
    async fn remains(&self, who: &Principal, outcomes: &[Outcomes], change: KeyChange) -> Remains {
        let mut remains = Remains::default();
        let masters = self.registry.masters().await.unwrap_or_else(|_| self.registry.known());
        for master in masters.iter() {
            let name = master.name.as_str();
            let open = outcomes.iter().filter(|outcomes| !outcomes.is_settled_on(name));
            let open: Vec<_> = open.filter_map(Outcomes::changed).collect();
            if open.is_empty() {
                continue;
            }
            let is_own = master.name == *self.registry.own_name();
            let is_current = is_own || master.has_current_inventory();
            if !self.may_list_keys_on(who, name).await {
                // The same whatever that master has.
                remains.warnings.push(match is_current {
                    true => format!(
                        "The master {name} does not show you its minion keys, so it is unknown what it has now."
                    ),
                    false => unknown_on(master),
                });
                continue;
            }
            let inventory = self.registry.inventories(std::slice::from_ref(master)).await;
            let inventory = inventory.ok().and_then(|mut all| all.pop());
            if inventory.is_none() || !is_current {
                remains.warnings.push(unknown_on(master));
            }
            for changed in open {
                let id = &changed.key.id;
                let keys = inventory.iter().flat_map(|inventory| inventory.keys_of(id));
                let mut keys = keys.filter(|key| key.fingerprint == changed.identity);
                if let Some(key) = keys.next().filter(|key| Some(key.state) != change.goal()) {
                    remains.keys.push(RemainingKey { master: name.into(), state: key.state });
                    let state = <&str>::from(key.state);
                    let warning =
                        format!("The minion key of {id} remains {state} on the master {name}.");
                    remains.warnings.push(warning);
                }
            }
        }
        remains
    }
}

/// For the message of [`RemoteError::of_master`].
fn as_sentence(message: &str) -> String {
    format!("{}.", message.replacen("the master", "The master", 1).trim_end_matches('.'))
}
