//! Decides whether a silent minion is `offline` or `unresponsive`, or is another master's and was
//! not targeted. Presence is only a guess, so it chooses the label and never shortens the wait.

use std::io;

use super::follow::Plan;
use crate::jobs::{Job, Jobs, MinionResult};
use crate::model::Outcome;
use crate::registry::Whereabouts;
use crate::salt::{DataFields, MasterFiles, MinionData, Peers, Presence};

/// The outcome of a silent minion, and the evidence for it.
fn label(
    peers: &Peers,
    files: &MasterFiles,
    data: &MinionData,
    minion: &str,
    syndic: Option<&str>,
    elsewhere: Option<&Whereabouts>,
) -> io::Result<(Outcome, String)> {
    if let Some(syndic) = syndic {
        return Ok((
            Outcome::Unresponsive,
            format!("it is behind the syndic {syndic}, where its connection cannot be seen"),
        ));
    }
    let (presence, evidence) = match files.lacks_accepted_key(minion) {
        true => (Presence::Disconnected, "the master has no accepted key for it".into()),
        false => peers.guess(data.addresses(minion)?),
    };
    let alone =
        if presence == Presence::Disconnected { Outcome::Offline } else { Outcome::Unresponsive };
    let Some(elsewhere) = elsewhere.filter(|_| presence != Presence::Connected) else {
        return Ok((alone, evidence));
    };
    // Masters may have different pillar. If this one's matches and the minion may be here, it may run.
    let was_only_expected = presence == Presence::Disconnected || !data.is_cached(minion);
    Ok(match elsewhere {
        Whereabouts::NotMatching(other) if was_only_expected => (
            Outcome::NotTargeted,
            format!(
                "it is connected to the master {other}, whose data shows that it does not match the target"
            ),
        ),
        Whereabouts::NotMatching(other) | Whereabouts::Connected(other) => (
            Outcome::Unresponsive,
            format!("it is connected to the master {other}. Here, {evidence}"),
        ),
        Whereabouts::Unknown(other) => (
            Outcome::Unresponsive,
            format!(
                "{evidence}. It may be connected to the master {other}, which has its minion key"
            ),
        ),
        Whereabouts::Disconnected(other) => (
            alone,
            format!("{evidence}. The master {other} has its minion key, and no connection from it"),
        ),
    })
}

impl Jobs {
    pub(in crate::jobs) async fn label_silence(&self, job: &Job, plan: &Plan, silent: Vec<String>) {
        let mut minions = Vec::new();
        for minion in silent {
            if self.is_only_a_syndic(job, &minion).await {
                let reason = "This is the key of a syndic, which passed the job on. No minion has answered under this id.";
                job.set(&minion, MinionResult::without_return(Outcome::NotTargeted, reason));
            } else {
                minions.push(minion);
            }
        }
        if minions.is_empty() {
            return;
        }
        let managers = self.managing_minions(&minions).await;
        let manager_of = |id: &String| managers.get(id).and_then(|managers| managers.first());
        let asked: Vec<_> = minions
            .iter()
            .map(|id| (manager_of(id).unwrap_or(id).clone(), job.syndic_of(id)))
            .collect();
        let labels = self.labels(plan, asked).await.unwrap_or_else(|cause| {
            let evidence = format!("whether it is connected cannot be told: {cause}");
            vec![(Outcome::Unresponsive, evidence); minions.len()]
        });
        for (minion, (outcome, evidence)) in minions.iter().zip(labels) {
            let subject = manager_of(minion)
                .map_or_else(|| "It".into(), |manager| format!("Its managing minion {manager}"));
            let outlook =
                if outcome == Outcome::NotTargeted { "" } else { " The job may still run." };
            let reason = format!(
                "{subject} answered no probe in {} s, and {evidence}.{outlook}",
                plan.gather_timeout.as_secs()
            );
            job.set(minion, MinionResult::without_return(outcome, reason));
        }
    }

    /// An outcome and its evidence for each minion, which is given with its syndic.
    async fn labels(
        &self,
        plan: &Plan,
        asked: Vec<(String, Option<String>)>,
    ) -> Result<Vec<(Outcome, String)>, String> {
        let direct = asked.iter().filter(|(_, syndic)| syndic.is_none());
        let direct: Vec<_> = direct.map(|(minion, _)| minion.clone()).collect();
        let loading = self.master.load_minion_data(&direct, DataFields::default().with_addresses());
        let external = loading.await.map_err(|error| error.to_string())?;
        let looking = self.registry.whereabouts(direct, plan.target.as_ref());
        let elsewhere = looking.await.map_err(|error| error.to_string())?;
        let reads_data =
            plan.target.as_ref().is_some_and(|target| !target.matcher().reads_ids_only());
        let labels = self.master.files(move |files| {
            let peers = files.peers()?;
            let data = files.minion_data_with(&external);
            let explain = |(minion, syndic): &(String, Option<String>)| {
                let (outcome, mut evidence) =
                    label(&peers, files, &data, minion, syndic.as_deref(), elsewhere.get(minion))?;
                if reads_data
                    && outcome != Outcome::NotTargeted
                    && syndic.is_none()
                    && data.is_readable()
                    && !data.is_cached(minion)
                {
                    evidence +=
                        ". Without its data, the master can only guess that it matches the target";
                }
                Ok((outcome, evidence))
            };
            asked.iter().map(explain).collect()
        });
        labels.await.flatten().map_err(|error| error.to_string())
    }
}
