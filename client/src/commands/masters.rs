//! `saltctl masters`.

use saltgate_api::masters::MasterList;

use super::Context;
use crate::exit::{Exit, Result};
use crate::gateway::Query;
use crate::output::table::Table;
use crate::output::{Text, Tone, words};

pub async fn list(context: &Context<'_>) -> Result<Exit> {
    let masters: MasterList = context.gateway.get(&["masters"], &Query::default()).await?;
    if context.out.is_json {
        context.out.json(&masters);
        return Ok(Exit::Ok);
    }
    let mut table = Table::new(["MASTER", "STATE", "RELEASE", "MINIONS", "GATEWAYS", "LAST HEARD"]);
    let has_several = masters.items.len() > 1;
    for master in masters.items {
        let own = if master.own && has_several { " (default)" } else { "" };
        table.add([
            format!("{}{own}", master.name).into(),
            match master.reachable {
                true => Text::of(Tone::Good, "reachable"),
                false => Text::of(Tone::Bad, "not reachable"),
            },
            master.release.unwrap_or_default().into(),
            master.minions.map(|count| count.to_string()).unwrap_or_default().into(),
            Vec::from_iter(master.gateways.iter().map(|it| it.host.as_str())).join(",").into(),
            words::time(master.last_heard).into(),
        ]);
    }
    table.print(context.out, "No master is known.");
    Ok(Exit::Ok)
}
