//! `saltctl keys`.

use clap::{Args, Subcommand};
use saltgate_api::keys::{
    AcceptRequest, ChangedKey, Key, KeyChangeOutcome, KeyChangePart, KeyChangeReport, KeyStatus,
    RejectRequest,
};
use serde::Serialize;

use super::Context;
use super::list::List;
use crate::exit::{Error, Exit, Result};
use crate::flags::{self, MasterFlags};
use crate::gateway::{Query, if_visible};
use crate::output::table::Table;
use crate::output::{Text, Tone, words};
use crate::prompt;

#[derive(Args)]
pub struct Keys {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List minion keys, with their fingerprints. This is the default
    List {
        /// Only minion keys that are accepted, pending, rejected or denied
        #[arg(long, value_parser = flags::by_name::<KeyStatus>)]
        state: Option<KeyStatus>,
        #[command(flatten)]
        masters: MasterFlags,
    },
    /// Accept a pending or rejected minion key
    Accept(Chosen),
    /// Reject a pending or accepted minion key
    Reject(Chosen),
    /// Delete the minion keys that have this minion id
    Delete(Chosen),
}

#[derive(Args)]
struct Chosen {
    /// The minion's id, not a glob
    id: String,
    /// Only if the minion key has this fingerprint
    #[arg(long)]
    fingerprint: Option<String>,
    /// Only the minion key in this state
    #[arg(long, value_parser = flags::by_name::<KeyStatus>)]
    state: Option<KeyStatus>,
    #[command(flatten)]
    masters: MasterFlags,
}

impl Keys {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        use KeyStatus::{Accepted, Denied, Pending, Rejected};
        match self.command {
            None => list(context, Query::default()).await,
            Some(Command::List { state, masters }) => {
                list(
                    context,
                    Query::default().with("state", state).with("masters", masters.query()),
                )
                .await
            }
            Some(Command::Accept(key)) => {
                let Chosen { id, fingerprint, state, masters } =
                    key.confirm(context, "Accept", &[Pending, Rejected]).await?;
                let request = AcceptRequest { fingerprint, state, masters: masters.choice };
                change(context, &id, "accept", &request).await
            }
            Some(Command::Reject(key)) => {
                let Chosen { id, fingerprint, state, masters } =
                    key.confirm(context, "Reject", &[Pending, Accepted]).await?;
                let request = RejectRequest { fingerprint, state, masters: masters.choice };
                change(context, &id, "reject", &request).await
            }
            Some(Command::Delete(key)) => {
                delete(
                    context,
                    key.confirm(context, "Delete", &[Accepted, Pending, Rejected, Denied]).await?,
                )
                .await
            }
        }
    }
}

impl Chosen {
    /// Shows the keys that the action can change, and asks. If there is one, the request is then
    /// refused unless it still is as shown.
    async fn confirm(
        mut self,
        context: &Context<'_>,
        action: &str,
        from: &[KeyStatus],
    ) -> Result<Self> {
        if !context.may_ask() {
            return Ok(self);
        }
        let query = Query::default().with("search", &self.id).with("state", self.state);
        let query = query.with("masters", self.masters.query());
        // The right to change a key does not include the right to list keys.
        let listed = if_visible(List::<Key>::read(context, &["keys"], &query, None).await)?;
        let mut what = "the minion key".to_owned();
        if let Some(List { items: mut keys, .. }) = listed {
            keys.retain(|key| key.id == self.id && from.contains(&key.state));
            match &keys[..] {
                [] => {
                    let (id, action) = (&self.id, action.to_lowercase());
                    return Err(Error::new(
                        Exit::NotSent,
                        format!("{id} has no minion key to {action}"),
                    ));
                }
                [only] => {
                    self.state = Some(only.state);
                    self.fingerprint.get_or_insert(only.fingerprint.clone());
                }
                several => what = words::count(several.len(), "minion key"),
            }
            print_keys(context, keys);
        }
        prompt::confirm(context.out, &format!("{action} {what} of {}?", self.id))?;
        Ok(self)
    }
}

async fn list(context: &Context<'_>, query: Query) -> Result<Exit> {
    let keys = List::read(context, &["keys"], &query, None).await?;
    Ok(keys.print(context, |keys| print_keys(context, keys)))
}

fn print_keys(context: &Context<'_>, keys: Vec<Key>) {
    let mut table = Table::new(["MINION", "STATE", "MASTERS", "FINGERPRINT"]);
    for key in keys {
        let tone = match key.state {
            KeyStatus::Accepted => Tone::Good,
            KeyStatus::Pending => Tone::Doubtful,
            KeyStatus::Rejected | KeyStatus::Denied => Tone::Bad,
        };
        let (state, masters) =
            (Text::of(tone, words::name(&key.state)), words::masters(&key.masters));
        table.add([key.id.into(), state, masters.into(), key.fingerprint.into()]);
    }
    table.print(context.out, "No minion keys were found.");
}

async fn change(
    context: &Context<'_>,
    id: &str,
    action: &str,
    request: &impl Serialize,
) -> Result<Exit> {
    let key: ChangedKey = context.gateway.change(&["keys", id, action], request).await?;
    let line =
        format!("The minion key of {id} is {}: {}", words::name(&key.state), key.fingerprint);
    match context.out.is_json {
        true => context.out.json(&key),
        false => context.out.print(Text::from(line).end_line()),
    }
    Ok(report(context, &key.masters.unwrap_or_default(), &key.warnings.unwrap_or_default()))
}

async fn delete(context: &Context<'_>, key: Chosen) -> Result<Exit> {
    let query = Query::default().with("state", key.state).with("fingerprint", key.fingerprint);
    let query = query.with("masters", key.masters.query());
    let answer = context.gateway.delete(&["keys", &key.id], &query).await?;
    let answer = answer.unwrap_or(KeyChangeReport {
        masters: Vec::new(),
        remains: Vec::new(),
        warnings: Vec::new(),
    });
    match context.out.is_json {
        true => context.out.json(&answer),
        false => context
            .out
            .print(Text::from(format!("The minion key of {} is deleted.", key.id)).end_line()),
    }
    Ok(report(context, &answer.masters, &answer.warnings))
}

fn report(context: &Context<'_>, masters: &[KeyChangePart], warnings: &[String]) -> Exit {
    use KeyChangeOutcome::{NotReached, Refused, Unknown};
    warnings.iter().for_each(|warning| context.out.warn(warning));
    let has = |outcome| masters.iter().any(|part| part.outcome == outcome);
    if has(Refused) {
        Exit::Failed
    } else if has(NotReached) || has(Unknown) {
        Exit::Unfinished
    } else {
        Exit::Ok
    }
}
