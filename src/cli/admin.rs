//! The commands that work on the store, whether or not a gateway is running.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Subcommand;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::Options;
use crate::audit::{Action, Audit, Entry};
use crate::auth::{Auth, KeyRequest, Keyholder};
use crate::background::Supervisor;
use crate::config::MaskSettings;
use crate::events;
use crate::jobs;
use crate::model::{Identity, Origin};
use crate::policy;
use crate::registry;
use crate::rollouts;
use crate::salt::Master;
use crate::store::{self, JobData, Rebuild, Store};
use crate::yaml;

type Outcome = Result<(), Box<dyn Error>>;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create, list and revoke API keys
    #[command(subcommand)]
    ApiKey(KeyCommand),
    /// Revoke a user's sessions, tokens and API keys
    #[command(subcommand, alias = "users")]
    User(UserCommand),
    /// Manage the signing key for login tokens
    #[command(subcommand)]
    SigningKey(SigningCommand),
    /// Back up, restore, move or clean the gateway's database
    #[command(subcommand)]
    Store(StoreCommand),
    /// Remove a retired master from the database that gateways share
    ForgetMaster {
        /// The master's name, as GET /api/v1/masters shows it. Its gateways must be stopped
        name: String,
    },
}

#[derive(Subcommand)]
pub(super) enum KeyCommand {
    /// Create an API key and print it. It is never shown again
    Create {
        /// A name that says what the API key is for
        name: String,
        /// The user who owns the API key. It has this user's rights
        #[arg(long)]
        user: String,
        /// The owner's back end in external_auth
        #[arg(long, default_value = "pam")]
        eauth: String,
        /// A group that the owner belongs to. For PAM, the host's groups are used instead
        #[arg(long)]
        group: Vec<String>,
        /// Days until the API key expires [default: 90]
        #[arg(long)]
        days: Option<u32>,
        /// Limit the API key to this list of rules, such as "[{web*: [state.apply]}]"
        #[arg(long, value_name = "YAML", value_parser = parse_rules)]
        rules: Option<Rules>,
    },
    /// List the API keys, one per line, with tabs between the fields
    List {
        /// Only this user's API keys
        #[arg(long)]
        user: Option<String>,
        /// That user's back end in external_auth
        #[arg(long, default_value = "pam")]
        eauth: String,
    },
    /// Revoke an API key, and the API keys and logins that were made with it
    Revoke {
        /// The API key's id, as the list shows it
        id: String,
    },
}

#[derive(Subcommand)]
pub(super) enum UserCommand {
    /// End a user's sessions, Salt tokens, API keys, streams and rollouts
    Revoke {
        /// The user's name, in upper or lower case
        user: String,
        /// The user's back end in external_auth
        #[arg(long, default_value = "pam")]
        eauth: String,
    },
}

#[derive(Subcommand)]
pub(super) enum SigningCommand {
    /// Sign new logins with a new signing key; nobody is logged out
    Rotate,
}

#[derive(Subcommand)]
pub(super) enum StoreCommand {
    /// Write a consistent snapshot of the database to a new SQLite file
    Backup {
        file: PathBuf,
        /// Leave out the arguments and returns of jobs and rollouts, also in the audit trail
        #[arg(long)]
        without_job_data: bool,
    },
    /// Add a backup's records that are missing from the database, except logins and API keys
    Restore {
        file: PathBuf,
        /// Also restore API keys, even those that were revoked after the backup was made
        #[arg(long)]
        with_api_keys: bool,
    },
    /// Copy the SQLite database of the state folder into the configured PostgreSQL
    CopyToPostgres,
    /// Apply the audit_mask settings and secret_functions to the data that is already stored
    ForgetSecrets,
}

/// clap would read a plain `Vec` as a flag that repeats.
type Rules = Box<[Value]>;

fn parse_rules(text: &str) -> Result<Rules, String> {
    match yaml::parse(text).map_err(|error| error.to_string())? {
        Value::Array(rules) => Ok(rules.into()),
        _ => Err("expected a list of rules, written as for a user in external_auth".into()),
    }
}

pub(super) fn run(options: &Options, command: &Command) -> Result<(), String> {
    let master = Arc::new(Master::new(options.config()?.into()));
    let running = async {
        let own = &master.config().own;
        let store = Store::open(&own.state_dir, own.database.as_ref()).await?;
        let store = store.for_master(master.name().await);
        let audit =
            Arc::new(Audit::new(master.live_config(), store.clone(), &Supervisor::default()));
        let auth = Auth::new(Arc::clone(&master), store.clone(), Arc::clone(&audit));
        let outcome = match command {
            Command::ApiKey(command) => api_key(&master, &auth, command).await,
            Command::User(command) => user(&auth, command).await,
            Command::SigningKey(SigningCommand::Rotate) => {
                auth.rotate_signing_key(&Origin::default()).await?;
                Ok(writeln!(io::stdout(), "New logins are signed with a new signing key.")?)
            }
            Command::ForgetMaster { name } => {
                registry::forget_master(&store, &audit, &Origin::default(), name).await?;
                Ok(writeln!(io::stdout(), "The master {name} is forgotten.")?)
            }
            Command::Store(command) => work_on_store(&store, &audit, &own.masks, command).await,
        };
        store.close().await;
        outcome
    };
    let runtime = tokio::runtime::Runtime::new().map_err(|error| error.to_string())?;
    runtime.block_on(running).map_err(|error| error.to_string())
}

async fn api_key(master: &Master, auth: &Auth, command: &KeyCommand) -> Outcome {
    let time = |seconds| format!("{:.0}", store::timestamp(seconds));
    match command {
        KeyCommand::Create { name, user, eauth, group, days, rules } => {
            let owner = auth
                .key_owner(Identity { eauth: eauth.clone(), name: user.clone() }, group.clone())
                .await?;
            let lifetime = days.map(|days| Duration::from_secs(u64::from(days) * 86_400));
            let request =
                KeyRequest { name: name.clone(), lifetime, rules: rules.clone().map(Vec::from) };
            policy::check_key_request(&request, &master.settings().nodegroups)?;
            let (row, secret) = auth.create_api_key_for(&owner, request).await?;
            writeln!(io::stdout(), "{}", secret.expose_secret())?;
            eprintln!("The API key {} expires at {}.", row.id, time(row.expires_at));
            if rules.is_some() {
                eprintln!("It allows only what both its own rules and those of {user} allow.");
            }
            let config = master.config();
            let is_defined = |task: &str| config.own.task(task).is_some();
            for warning in policy::key_warnings(rules.as_deref().unwrap_or_default(), is_defined) {
                eprintln!("Warning: {warning}.");
            }
            if config.own.issuer(eauth).is_some_and(|issuer| issuer.client.is_some()) {
                eprintln!("It works while the provider confirms {user}, who must log in for that.");
            }
        }
        KeyCommand::List { user, eauth } => {
            let user = user.clone().map(|name| Identity { eauth: eauth.clone(), name });
            let rows = auth
                .api_keys(
                    user.as_ref().map_or(Keyholder::Everyone, Keyholder::User),
                    None,
                    u32::MAX,
                )
                .await?;
            writeln!(io::stdout(), "ID\tNAME\tUSER\tEAUTH\tEXPIRES\tLAST USED\tRULES")?;
            for row in rows {
                let rules = row.narrowing_rules();
                let fields = [
                    row.id,
                    row.name,
                    row.owner_name.escape_debug().to_string(),
                    row.owner_eauth,
                    time(row.expires_at),
                    row.last_used_at.map_or("never".into(), time),
                    rules.map_or("the owner's".into(), |rules| Value::from(rules).to_string()),
                ];
                writeln!(io::stdout(), "{}", fields.join("\t"))?;
            }
        }
        KeyCommand::Revoke { id } => {
            auth.revoke_api_key(Keyholder::Everyone, id, &Origin::default()).await?
        }
    }
    Ok(())
}

async fn user(auth: &Auth, command: &UserCommand) -> Outcome {
    let UserCommand::Revoke { user, eauth } = command;
    let user = Identity { eauth: eauth.clone(), name: user.clone() };
    let ended = auth.revoke_user(&Origin::default(), &user).await?;
    let sessions = ended.sessions;
    let tokens = ended.salt_tokens;
    let keys = ended.api_keys;
    let rollouts = ended.rollouts.len();
    writeln!(
        io::stdout(),
        "Ended {sessions} sessions, {tokens} Salt tokens, {keys} API keys and {rollouts} rollouts."
    )?;
    if (sessions, tokens, keys, rollouts) == (0, 0, 0, 0) {
        for other in auth.other_back_ends(&user).await? {
            eprintln!("A user of the same name has access under `--eauth {other}`.");
        }
    }
    Ok(())
}

async fn forget_secrets(store: &Store, audit: &Audit, masks: &MaskSettings) -> Outcome {
    let entry = Entry::anonymous(Action::JobDataDelete, &Origin::default());
    audit.record(entry.about("the secrets of every job")).await?;
    let jobs = jobs::forget_secrets(store, masks).await?;
    let rollouts = rollouts::forget_secrets(store, masks).await?;
    let events = events::forget_secrets(store, masks).await?;
    let records = audit.mask_again().await?;
    store.erase_deleted(Rebuild::Always).await?;
    Ok(writeln!(
        io::stdout(),
        "Took secrets out of {jobs} jobs, {rollouts} rollouts, {events} events and {records} audit records."
    )?)
}

async fn work_on_store(
    store: &Store,
    audit: &Audit,
    masks: &MaskSettings,
    command: &StoreCommand,
) -> Outcome {
    let rows = match command {
        StoreCommand::ForgetSecrets => return forget_secrets(store, audit, masks).await,
        StoreCommand::Backup { file, .. } if file.exists() => {
            return Err(
                format!("{} exists, and a backup never overwrites a file", file.display()).into()
            );
        }
        StoreCommand::Backup { file, without_job_data } => {
            let job_data = if *without_job_data { JobData::LeftOut } else { JobData::Included };
            store.back_up(file, job_data).await?
        }
        StoreCommand::Restore { file, with_api_keys } => {
            let restored = store.restore(file, *with_api_keys).await?;
            let rows = restored.rows;
            let keys = restored.api_keys_left_out;
            let mut out = io::stdout();
            writeln!(out, "Added the {rows} rows that were missing. Logins are not restored.")?;
            if keys > 0 {
                writeln!(
                    out,
                    "Nor are its {keys} API keys, since some may have been revoked later. Run this again with --with-api-keys to bring them back."
                )?;
            }
            return Ok(());
        }
        StoreCommand::CopyToPostgres if !store.is_shared() => {
            return Err("set `saltgate.database` or `saltgate.database_file` first".into());
        }
        // The running gateway and one that uses the copy would both continue the same rollouts.
        StoreCommand::CopyToPostgres if store.is_folder_in_use() => {
            return Err("a gateway is using the state folder; stop it first".into());
        }
        StoreCommand::CopyToPostgres => store.import_local().await?,
    };
    Ok(writeln!(io::stdout(), "Copied {rows} rows.")?)
}
