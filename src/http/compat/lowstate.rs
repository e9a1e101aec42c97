//! Reads one command of a lowstate, in any of salt-api's spellings.

use std::time::Duration;

use serde_json::Value;

use super::batch::Batch;
use super::expr_form;
use super::spare_fields::{self, ReportStyle};
use crate::config::JobClient;
use crate::functions::Mode;
use crate::http::{ApiError, AppState};
use crate::model::{
    self, Arguments, BatchSize, Family, FunctionCall, Invocation, Jid, Map, MinionCall, SshCall,
    Target, TargetError, TargetType, Work,
};
use crate::python;

pub(crate) const CLIENTS: [&str; 9] = [
    "local",
    "local_async",
    "local_batch",
    "local_subset",
    "runner",
    "runner_async",
    "ssh",
    "wheel",
    "wheel_async",
];
const TORNADO_CLIENTS: [&str; 4] = ["local", "local_async", "runner", "runner_async"];
pub(super) const CREDENTIALS: [&str; 4] = ["eauth", "username", "password", "token"];
/// What salt-ssh takes from a request, beside `ssh_*`.
const SSH_OPTIONS: [&str; 13] = [
    "roster",
    "roster_file",
    "rosters",
    "host",
    "ignore_host_keys",
    "no_host_keys",
    "refresh_cache",
    "regen_thin",
    "rand_thin_dir",
    "thin_extra_mods",
    "min_extra_mods",
    "extra_filerefs",
    "saltfile",
];

/// Fields for which an empty value means "not given", as in Salt. Templates leave them empty, and
/// PHP and Lua encode an empty map as `[]`.
const MAY_BE_EMPTY: [&str; 5] = ["kwarg", "ret", "jid", "timeout", "gather_job_timeout"];

#[derive(Clone)]
pub(super) enum Command {
    Minions { call: MinionCall, delivery: Delivery, relies_on_expr_form: bool },
    Function { call: FunctionCall, mode: Mode, full_return: bool, timeout: Option<Duration> },
    Ssh(SshCall),
}

/// The four `local` clients.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Wait(ReportStyle),
    Async,
    Batch { batch: Batch, raw: bool },
    Subset { count: usize, style: ReportStyle },
}

impl Delivery {
    pub fn client(self) -> JobClient {
        match self {
            Self::Wait(_) | Self::Async => JobClient::Single,
            Self::Batch { .. } => JobClient::Batch,
            Self::Subset { .. } => JobClient::Subset,
        }
    }
}

pub(super) fn clients(app: &AppState) -> &'static [&'static str] {
    if app.is_tornado() { &TORNADO_CLIENTS } else { &CLIENTS }
}

/// The command's client, if it is known and enabled.
pub(super) fn client(app: &AppState, command: &Map) -> Result<&'static str, ApiError> {
    let named = python::text(command.get("client").unwrap_or(&Value::Null));
    let Some(client) = clients(app).iter().find(|client| **client == named) else {
        return Err(ApiError::bad_request(format!(
            "Invalid client specified: '{named}'; `client` must be one of {}",
            clients(app).join(", ")
        )));
    };
    if !app.config.access.enables(client) {
        return Err(ApiError::bad_request(format!(
            "Client disabled: '{client}'. Add to 'netapi_enable_clients' master config option to enable."
        )));
    }
    Ok(client)
}

pub(super) fn parse(app: &AppState, mut command: Map) -> Result<Command, ApiError> {
    let client = client(app, &command)?;
    command.retain(|name, _| name != "client" && !CREDENTIALS.contains(&name.as_str()));
    let mut fields = Fields(command);
    let delivery = match client {
        "runner" => return fields.runner(Mode::Sync),
        "runner_async" => return fields.runner(Mode::Async),
        "wheel" => return fields.wheel(Mode::Sync),
        "wheel_async" => return fields.wheel(Mode::Async),
        "ssh" => return fields.ssh(app),
        "local_async" => Delivery::Async,
        "local_batch" => fields.batch(app)?,
        "local_subset" => fields.subset(app)?,
        _ => Delivery::Wait(ReportStyle::read(app, &fields.0, false)?),
    };
    let relies_on_expr_form = expr_form::is_relied_on(&fields.0);
    // A list can never match as a glob.
    if relies_on_expr_form && fields.0.get("tgt").is_some_and(Value::is_array) {
        return Err(expr_form::refusal());
    }
    Ok(Command::Minions { call: fields.minion_call(app, delivery)?, delivery, relies_on_expr_form })
}

struct Fields(Map);

impl Fields {
    /// Removes a field and returns it. Null counts as absent.
    fn take(&mut self, name: &str) -> Option<Value> {
        let is_left_empty = |value: &Value| {
            MAY_BE_EMPTY.contains(&name) && !value.is_number() && !python::truthy(value)
        };
        self.0.shift_remove(name).filter(|value| !value.is_null() && !is_left_empty(value))
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let wrong = || ApiError::bad_request(format!("`{name}` must be {expected}"));
        self.take(name).map(|value| parse(&value).ok_or_else(wrong)).transpose()
    }

    fn required(&mut self, name: &str) -> Result<Value, ApiError> {
        self.take(name).ok_or_else(|| ApiError::bad_request(format!("the command lacks `{name}`")))
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, ApiError> {
        self.parsed(name, "text", |value| value.as_str().map(String::from))
    }

    fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some_and(|value| model::flag(&value))
    }

    fn seconds(&mut self, name: &str) -> Result<Option<Duration>, ApiError> {
        self.parsed(name, "a number of seconds", model::seconds)
    }

    fn function(&mut self) -> Result<String, ApiError> {
        let name = self.required("fun")?;
        name.as_str()
            .filter(|name| !name.is_empty())
            .map(String::from)
            .ok_or_else(|| ApiError::bad_request("`fun` must be a function's name"))
    }

    /// Takes `arg`. Unlike in other fields, null counts as a value, as in salt-api.
    fn arg(&mut self) -> Vec<Value> {
        match self.0.shift_remove("arg") {
            Some(Value::Array(list)) => list,
            single => single.into_iter().collect(),
        }
    }

    fn kwarg(&mut self) -> Result<Map, ApiError> {
        Ok(self.parsed("kwarg", "a map", |value| value.as_object().cloned())?.unwrap_or_default())
    }

    fn target(&mut self, app: &AppState) -> Result<Target, ApiError> {
        let expression = self.required("tgt")?;
        let kind = TargetType::parse(self.text("tgt_type")?.as_deref().unwrap_or("glob"))?;
        Ok(Target::parse(
            kind,
            &expression,
            self.text("delimiter")?.as_deref(),
            &app.config.master.nodegroups,
        )?)
    }

    fn invocation(&mut self) -> Result<Invocation, ApiError> {
        Ok(Invocation {
            function: self.function()?,
            arg: Arguments { positional: self.arg(), keywords: self.kwarg()? }.into_wire(),
        })
    }

    fn work(&mut self) -> Result<Work, ApiError> {
        let Some(count) = self.0.get("fun").and_then(Value::as_array).map(Vec::len) else {
            return self.invocation().map(Work::One);
        };
        let functions = self.required("fun")?;
        let arg = self.arg();
        if !(arg.is_empty() || arg.len() == count && arg.iter().all(Value::is_array))
            || !self.kwarg()?.is_empty()
        {
            return Err(ApiError::bad_request(
                "with a list in `fun`, `arg` must hold one list for each function, and there is no `kwarg`",
            ));
        }
        Work::from_wire(&functions, &arg.into()).ok_or_else(|| {
            ApiError::bad_request("`fun` must be a function's name, or a list of them")
        })
    }

    fn minion_call(mut self, app: &AppState, delivery: Delivery) -> Result<MinionCall, ApiError> {
        let jid = |value: &Value| Jid::parse(&python::text(value));
        Ok(MinionCall {
            work: self.work()?,
            target: self.target(app)?,
            returners: self.text("ret")?.unwrap_or_default(),
            jid: self.parsed("jid", "a UTC time as 20 digits, with an optional `_suffix`", jid)?,
            timeout: self.seconds("timeout")?,
            gather_timeout: self.seconds("gather_job_timeout")?,
            options: spare_fields::job_options(app, &self.0, delivery)?,
            task: None,
        })
    }

    fn batch(&mut self, app: &AppState) -> Result<Delivery, ApiError> {
        // Each part of a batch gets its own jid, so the caller's is ignored.
        self.take("jid");
        let by_default = app.config.written.get("failhard").is_some_and(python::truthy);
        let batch = Batch {
            size: self
                .parsed("batch", "a count of at least 1, or a share such as 10%", BatchSize::parse)?
                .unwrap_or(BatchSize::Percent(10.0)),
            wait: self.seconds("batch_wait")?.unwrap_or_default(),
            failhard: self.take("failhard").map_or(by_default, |value| model::flag(&value)),
        };
        Ok(Delivery::Batch { batch, raw: self.flag("raw") })
    }

    fn subset(&mut self, app: &AppState) -> Result<Delivery, ApiError> {
        let mut count = |name| {
            self.parsed(name, "a count of at least 1", |value| {
                python::text(value).trim().parse().ok().filter(|count| *count > 0)
            })
        };
        let count = count("sub")?.or(count("subset")?).unwrap_or(3);
        Ok(Delivery::Subset { count, style: ReportStyle::read(app, &self.0, true)? })
    }

    /// Top-level fields override `kwarg`, which overrides `arg`. Only strings in `arg` are parsed
    /// into typed values.
    fn runner(mut self, mode: Mode) -> Result<Command, ApiError> {
        let function = self.function()?;
        let (full_return, timeout) = if mode == Mode::Sync {
            // To Salt, 0 is no limit.
            (self.flag("full_return"), self.seconds("timeout")?.filter(|limit| !limit.is_zero()))
        } else {
            (false, None)
        };
        let mut arguments = Arguments::as_runner_reads(&self.arg());
        arguments.keywords.extend(self.kwarg()?);
        arguments
            .keywords
            .extend(self.0.into_iter().filter(|(name, _)| name != "user" && name != "key"));
        arguments.keywords.shift_remove(model::KEYWORD_MARK);
        Ok(Command::Function {
            call: FunctionCall { family: Family::Runner, function, arguments, task: None },
            mode,
            full_return,
            timeout,
        })
    }

    /// With both `arg` and `kwarg`, top-level fields are ignored; otherwise they are added as
    /// keywords. Strings are not parsed into typed values.
    fn wheel(mut self, mode: Mode) -> Result<Command, ApiError> {
        let function = self.function()?;
        let has_both = ["arg", "kwarg"]
            .iter()
            .all(|name| self.0.get(*name).is_some_and(|value| !value.is_null()));
        let mut arguments = Arguments { positional: self.arg(), keywords: self.kwarg()? };
        let top_level = spare_fields::wheel_keywords(self.0)?;
        if !has_both {
            arguments.keywords.extend(top_level);
        }
        Ok(Command::Function {
            call: FunctionCall { family: Family::Wheel, function, arguments, task: None },
            mode,
            full_return: false,
            timeout: None,
        })
    }

    fn ssh(mut self, app: &AppState) -> Result<Command, ApiError> {
        let is_option = |name: &str| name.starts_with("ssh_") || SSH_OPTIONS.contains(&name);
        // salt-ssh has node groups of its own, which are lists of ids.
        if self.0.get("tgt_type").is_some_and(|kind| kind == "nodegroup") {
            let name = python::text(&self.required("tgt")?).into_owned();
            let ids = app.config.written.get("ssh_list_nodegroups").and_then(|all| all.get(&name));
            let ids = ids.cloned().ok_or(TargetError::UnknownGroup(name))?;
            self.0.extend([("tgt".into(), ids), ("tgt_type".into(), "list".into())]);
        }
        Ok(Command::Ssh(SshCall {
            invocation: self.invocation()?,
            target: self.target(app)?,
            raw_shell: self.flag("raw_shell"),
            timeout: self.seconds("timeout")?,
            options: self
                .0
                .into_iter()
                .filter(|(name, value)| is_option(name) && !value.is_null())
                .collect(),
        }))
    }
}
