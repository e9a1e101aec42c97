//! What a native function is given, and how it fails.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::cancel::Stop;
use crate::jobs::{Job, Jobs};
use crate::model::{
    self, Arguments, FunctionCall, Jid, Lazy, MinionCall, Returned, Target, TargetType,
};
use crate::policy::Approved;
use crate::python;
use crate::salt::{Master, MasterFiles};

pub(super) type Answer = Result<Value, Failure>;
/// Of a function whose value grows with the fleet.
pub(super) type LargeAnswer = Result<Returned, Failure>;

#[derive(Debug)]
pub(super) enum Failure {
    /// What Python would raise as a `TypeError`.
    Arguments(String),
    /// Any other exception, by its name.
    Raised { name: String, message: String },
    /// It stopped because it was told to.
    Cancelled,
}

impl Failure {
    pub fn invocation(message: impl Into<String>) -> Self {
        Self::raised("salt.exceptions.SaltInvocationError", message)
    }

    pub fn raised(name: &str, message: impl Into<String>) -> Self {
        Self::Raised { name: name.into(), message: message.into() }
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Arguments(message) | Self::Raised { message, .. } => message,
            Self::Cancelled => "the call was cancelled".into(),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Raised { name: "SaltException".into(), message: error.to_string() }
    }
}

/// Bound arguments: each under its parameter's name, and only `*args` by position.
pub(super) struct Args(pub Arguments);

impl Args {
    /// Null where it was not given.
    pub fn value(&self, name: &str) -> &Value {
        self.0.keywords.get(name).unwrap_or(&Value::Null)
    }

    /// The value, unless Python would count it as false.
    pub fn given(&self, name: &str) -> Option<&Value> {
        Some(self.value(name)).filter(|value| python::truthy(value))
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.0.keywords.get(name).map_or(default, model::flag)
    }

    /// A number will do: `arg` turns a jid or an id such as `101` into one.
    pub fn optional_text(&self, name: &str) -> Result<Option<String>, Failure> {
        match self.value(name) {
            Value::Null => Ok(None),
            value @ (Value::String(_) | Value::Number(_)) => Ok(Some(python::text(value).into())),
            _ => Err(Failure::Arguments(format!("'{name}' must be text"))),
        }
    }

    pub fn text(&self, name: &str) -> Result<String, Failure> {
        self.optional_text(name)?
            .ok_or_else(|| Failure::Arguments(format!("'{name}' must be text")))
    }

    pub fn optional_count(&self, name: &str) -> Result<Option<u64>, Failure> {
        let parse = |text: String| {
            text.trim()
                .parse()
                .map_err(|_| Failure::Arguments(format!("'{name}' must be a whole number")))
        };
        self.optional_text(name)?.map(parse).transpose()
    }

    /// A wait. Zero, like none, stands for the master's setting.
    pub fn seconds(&self, name: &str) -> Result<Option<Duration>, Failure> {
        let wrong = || Failure::Arguments(format!("'{name}' must be a number of seconds"));
        self.given(name).map(|value| model::seconds(value).ok_or_else(wrong)).transpose()
    }

    pub fn saltenv(&self) -> Result<String, Failure> {
        Ok(self.optional_text("saltenv")?.unwrap_or("base".into()))
    }

    pub fn target_type(&self) -> Result<TargetType, Failure> {
        Ok(TargetType::parse(self.optional_text("tgt_type")?.as_deref().unwrap_or("glob"))?)
    }

    /// `tgt` and `tgt_type`, with the glob that stands for a missing `tgt`.
    pub fn target(&self, master: &Master, default: &str) -> Result<Target, Failure> {
        let expression = self.0.keywords.get("tgt").cloned().unwrap_or(default.into());
        let groups = &master.settings().nodegroups;
        Ok(Target::parse(self.target_type()?, &expression, None, groups)?)
    }

    /// A list, or text split at commas.
    pub fn texts(&self, name: &str) -> Result<Vec<String>, Failure> {
        match self.value(name) {
            Value::Array(items) => Ok(items.iter().map(|item| python::text(item).into()).collect()),
            _ => Ok(self
                .optional_text(name)?
                .iter()
                .flat_map(|text| text.split(','))
                .map(String::from)
                .collect()),
        }
    }
}

pub(super) struct Context {
    pub master: Arc<Master>,
    pub args: Args,
    pub call: Approved<FunctionCall>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) jid: Jid,
    pub(super) recorded: bool,
    pub(super) stop: Arc<Stop>,
}

/// A [`Context`] on a blocking thread, where the master's files can be used.
pub(super) struct FileContext<'a> {
    pub files: &'a MasterFiles,
    pub args: &'a Args,
    pub call: &'a Approved<FunctionCall>,
    context: &'a Context,
}

impl FileContext<'_> {
    /// [`Context::progress`], which blocks here.
    pub fn progress(&self, message: &str) -> Result<(), Failure> {
        tokio::runtime::Handle::current().block_on(self.context.progress(message))
    }

    /// Fails once the caller has gone. Call it in every loop over the minions' files.
    pub fn check_wanted(&self) -> Result<(), Failure> {
        if self.context.stop.asked.is_cancelled() { Err(Failure::Cancelled) } else { Ok(()) }
    }
}

impl Context {
    /// [`Master::files`] for a native function.
    pub async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&FileContext) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let context = Arc::clone(self);
        self.master.files(move |files| work(&context.beside(files))).await?
    }

    pub fn beside<'a>(&'a self, files: &'a MasterFiles) -> FileContext<'a> {
        FileContext { files, args: &self.args, call: &self.call, context: self }
    }

    /// Fires `progress`, if the call fires events at all.
    pub async fn progress(&self, message: &str) -> Result<(), Failure> {
        if self.recorded {
            let tag = format!("{}/progress", self.call.family.tag(self.jid.as_str()));
            self.master.fire(&tag, json!({"message": message})).await?;
        }
        Ok(())
    }

    /// Waits for something that is safe to drop, or until the call is cancelled.
    pub async fn wait_for(&self, event: impl Future<Output = ()>) -> Result<(), Failure> {
        self.stop.asked.run_until_cancelled(event).await.ok_or(Failure::Cancelled)
    }

    /// Publishes a job and waits until every minion has an outcome; `None` if it reaches nobody.
    pub async fn run_on_minions(&self, call: MinionCall) -> Result<Option<Arc<Job>>, Failure> {
        if self.stop.asked.is_cancelled() {
            return Err(Failure::Cancelled);
        }
        let Some(job) = self.jobs.start(self.call.publishing(call)).await? else { return Ok(None) };
        self.stop.jobs.lock().push(job.jid.clone());
        self.wait_for(job.done()).await?;
        Ok(Some(job))
    }

    /// Runs [`Self::run_on_minions`], and returns the results as Salt's `LocalClient.cmd` would.
    pub async fn returns_of(&self, call: MinionCall, full: bool) -> Result<Lazy, Failure> {
        let job = self.run_on_minions(call).await?;
        let nobody = || Lazy::by_id(Vec::new(), |_| Ok(None));
        Ok(job.map_or_else(nobody, |job| job.as_salt_reports(self.master.release(), full)))
    }
}
