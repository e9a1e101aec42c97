//! The flags and kinds of value that several commands share.

use std::time::Duration;

use clap::Args;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};
use saltgate_api::masters::MasterChoice;
use saltgate_api::targets::{Target, TargetType};
use serde::de::DeserializeOwned;

use crate::gateway::Query;

/// Past this, sums of times overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

// These are the `salt` command's flags. A doc comment here would become a command's help.
#[derive(Args)]
#[group(multiple = false)]
pub struct TargetFlags {
    /// The target is a regular expression
    #[arg(short = 'E', long, help_heading = "Target")]
    pcre: bool,
    /// The target is a list of ids, such as web1,web2
    #[arg(short = 'L', long, help_heading = "Target")]
    list: bool,
    /// The target is a grain and a glob, such as os:Debian
    #[arg(short = 'G', long, help_heading = "Target")]
    grain: bool,
    /// The target is a grain and a regular expression
    #[arg(short = 'P', long, help_heading = "Target")]
    grain_pcre: bool,
    /// The target is a pillar key and a glob
    #[arg(short = 'I', long, help_heading = "Target")]
    pillar: bool,
    /// The target is a pillar key and a regular expression
    #[arg(short = 'J', long, help_heading = "Target")]
    pillar_pcre: bool,
    /// The target is an address or a subnet
    #[arg(short = 'S', long, help_heading = "Target")]
    ipcidr: bool,
    /// The target is a node group
    #[arg(short = 'N', long, help_heading = "Target")]
    nodegroup: bool,
    /// The target is compound, such as 'web* and G@os:Debian'
    #[arg(short = 'C', long, help_heading = "Target")]
    compound: bool,
}

impl TargetFlags {
    pub fn kind(&self) -> TargetType {
        let flags = [
            (self.pcre, TargetType::Pcre),
            (self.list, TargetType::List),
            (self.grain, TargetType::Grain),
            (self.grain_pcre, TargetType::GrainPcre),
            (self.pillar, TargetType::Pillar),
            (self.pillar_pcre, TargetType::PillarPcre),
            (self.ipcidr, TargetType::Ipcidr),
            (self.nodegroup, TargetType::Nodegroup),
            (self.compound, TargetType::Compound),
        ];
        flags.into_iter().find(|(is_set, _)| *is_set).map_or(TargetType::Glob, |(_, kind)| kind)
    }

    pub fn target(&self, text: &str) -> Target {
        match self.list {
            true => Target::Ids(ids(text)),
            false => Target::Expression(text.into()),
        }
    }

    /// For a list that a target narrows.
    pub fn query(&self, text: Option<&str>) -> Query {
        let Some(text) = text else { return Query::default() };
        let text = if self.list { ids(text).join(",") } else { text.into() };
        Query::default().with("target", text).with("target_type", self.kind())
    }
}

fn ids(list: &str) -> Vec<String> {
    let ids = list.split(|sign: char| sign == ',' || sign.is_whitespace());
    ids.filter(|id| !id.is_empty()).map(String::from).collect()
}

#[derive(Args)]
pub struct MasterFlags {
    /// Which Salt masters to use: all, or names such as a,b [default: the gateway's own master]
    #[arg(long = "masters", value_name = "NAMES", value_parser = by_name::<MasterChoice>)]
    pub choice: Option<MasterChoice>,
}

impl MasterFlags {
    /// The value of `masters` in a query.
    pub fn query(&self) -> Option<String> {
        self.choice.as_ref().map(|choice| match choice {
            MasterChoice::All => "all".into(),
            MasterChoice::Named(names) => names.join(","),
        })
    }
}

#[derive(Args)]
pub struct WaitFlags {
    /// Stop waiting after this long, such as 90s or 10m. The job or rollout keeps running
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct StartFlags {
    /// Print the id and exit, without waiting for results
    #[arg(long = "async", visible_alias = "detach", conflicts_with = "timeout")]
    pub detach: bool,
    #[command(flatten)]
    pub wait: WaitFlags,
    /// Makes the command safe to repeat: if an earlier run used this idempotency key, follow that
    /// run instead of starting another [default: a random idempotency key]
    #[arg(long, value_name = "KEY", value_parser = idempotency_key)]
    pub idempotency_key: Option<String>,
}

fn idempotency_key(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=255).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic());
    is_valid.then(|| text.into()).ok_or("expected 1 to 255 ASCII characters, without spaces")
}

/// Seconds, or a length with units.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok().and_then(|length| length.try_into().ok()),
    };
    length.map(|it| it.min(LONGEST)).ok_or("expected a length of time, such as 90s, 10m or 2h")
}

/// A time, a local date, or how long ago.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    let now = ZonedDateTime::now();
    let local = || {
        text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(now.time_zone().clone()).ok()
    };
    let ago = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    (text.parse().ok())
        .or_else(|| local().or_else(ago).map(|time| time.timestamp()))
        .ok_or("expected how long ago, such as 2h or 7d, or a time such as 2026-12-24T18:00")
}

/// A value as the API spells it.
pub fn by_name<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_and_times_are_read_as_people_write_them() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("10m", 600.0), ("1h30m", 5400.0)] {
            assert_eq!(duration(text).unwrap().as_secs_f64(), seconds);
        }
        assert!(["-1", "nan", "soon", "-2m", ""].iter().all(|text| duration(text).is_err()));
        assert_eq!(time("2026-12-24T18:00:00Z").unwrap().to_string(), "2026-12-24T18:00:00Z");
        assert_eq!(time("2h").unwrap().duration_until(Timestamp::now()).as_mins(), 120);
        assert!(time("2026-12-24").is_ok() && time("7d").is_ok() && time("yesterday").is_err());
    }
}
