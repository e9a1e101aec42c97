//! `saltctl minions`.

use clap::Args;
use saltgate_api::keys::KeyStatus;
use saltgate_api::minions::{Minion, Presence};

use super::Context;
use super::list::List;
use crate::exit::{Exit, Result};
use crate::flags::{self, MasterFlags, TargetFlags};
use crate::output::table::Table;
use crate::output::{Text, Tone, words};

#[derive(Args)]
pub struct Minions {
    /// Only these minions
    target: Option<String>,
    /// Only minions that are connected, disconnected or unknown
    #[arg(long, value_parser = flags::by_name::<Presence>)]
    presence: Option<Presence>,
    /// Only minions whose minion key is accepted, pending, rejected or denied
    #[arg(long, value_name = "STATE", value_parser = flags::by_name::<KeyStatus>)]
    key_state: Option<KeyStatus>,
    /// The grains to show, such as os,site:dc [default: os,osrelease,saltversion]
    #[arg(long, value_name = "NAMES")]
    grains: Option<String>,
    #[command(flatten)]
    masters: MasterFlags,
    #[command(flatten)]
    target_flags: TargetFlags,
}

impl Minions {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let query = (self.target_flags.query(self.target.as_deref()))
            .with("presence", self.presence)
            .with("key_state", self.key_state)
            .with("grains", self.grains)
            .with("masters", self.masters.query());
        let minions = List::<Minion>::read(context, &["minions"], &query, None).await?;
        Ok(minions.print(context, |minions| {
            let mut table = Table::new([
                "MINION",
                "KEY",
                "PRESENCE",
                "MASTERS",
                "CONNECTED TO",
                "LAST SEEN",
                "GRAINS",
            ]);
            for minion in minions {
                let tone = match minion.presence {
                    Presence::Connected => Tone::Good,
                    Presence::Disconnected => Tone::Bad,
                    Presence::Unknown => Tone::Faint,
                };
                let grains =
                    minion.grains.iter().map(|(name, it)| format!("{name}={}", words::plain(it)));
                table.add([
                    (&minion.id).into(),
                    words::name(&minion.key_state).into(),
                    Text::of(tone, words::name(&minion.presence)),
                    words::masters(&minion.masters).into(),
                    words::masters(&minion.connected_to).into(),
                    words::time(minion.last_seen).into(),
                    Vec::from_iter(grains).join(" ").into(),
                ]);
            }
            table.print(context.out, words::NO_MINIONS);
        }))
    }
}
