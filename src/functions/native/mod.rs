//! The functions that need only the master's files, its bus and a publish. A file per module.

mod auth;
mod cache;
mod config;
mod error;
mod event;
mod fileserver;
mod jobs;
mod key;
mod manage;
#[cfg(test)]
mod manual;
mod matching;
mod mine;
mod presence;
mod roots;
mod salt;
mod survey;
mod test;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::Value;

use super::context::{Answer, Args, Context, Failure, FileContext, LargeAnswer};
use crate::model::{Arguments, Family, FunctionCall, Signature, typed};
use crate::salt::{MasterFiles, Source};

const MODULES: &[&[Native]] = &[
    auth::FUNCTIONS,
    cache::FUNCTIONS,
    config::FUNCTIONS,
    error::FUNCTIONS,
    event::FUNCTIONS,
    fileserver::FUNCTIONS,
    jobs::FUNCTIONS,
    key::FUNCTIONS,
    manage::FUNCTIONS,
    matching::FUNCTIONS,
    mine::FUNCTIONS,
    presence::FUNCTIONS,
    roots::FUNCTIONS,
    salt::FUNCTIONS,
    survey::FUNCTIONS,
    test::FUNCTIONS,
];

#[derive(Clone, Copy)]
pub(super) enum Run {
    /// Only reads or writes files.
    Blocking(fn(&FileContext) -> Answer),
    /// Only reads files, and may find so much that it leaves some to be read as it is sent.
    Listing(fn(&FileContext) -> LargeAnswer),
    Async(fn(Context) -> BoxFuture<'static, LargeAnswer>),
}

/// Makes a table entry of an `async fn(Arc<Context>) -> Answer`, or `-> LargeAnswer`.
macro_rules! task {
    ($function:path) => {
        $crate::functions::native::Run::Async(|context| {
            Box::pin(async { $function(context.into()).await.map(Into::into) })
        })
    };
}
use task;

/// A kind of call that only Salt can answer exactly.
struct FallbackCondition {
    /// For the manual.
    when: &'static str,
    holds: fn(&MasterFiles, &Args) -> bool,
}

type Guard = fn(&MasterFiles, &Args) -> Result<(), Failure>;

pub(super) struct Native {
    family: Family,
    name: &'static str,
    /// In the syntax of [`Signature::declared`]. A wheel function also gives its defaults, other
    /// than null.
    pub params: &'static str,
    pub run: Run,
    /// Whether a sync call fires events and enters the job cache.
    pub always_recorded: bool,
    /// The first series of Salt that has it.
    since: u32,
    /// If any of these is unavailable to the gateway, Salt runs the call instead.
    needs: &'static [Source],
    unless: &'static [FallbackCondition],
    /// Rejects unsafe arguments that Salt would accept. It also runs on calls that are handed to
    /// Salt.
    guard: Guard,
}

impl Native {
    const fn runner(name: &'static str, params: &'static str, run: Run) -> Self {
        Self {
            family: Family::Runner,
            name,
            params,
            run,
            always_recorded: false,
            since: 0,
            needs: &[],
            unless: &[],
            guard: |_, _| Ok(()),
        }
    }

    const fn wheel(name: &'static str, params: &'static str, run: Run) -> Self {
        Self { family: Family::Wheel, ..Self::runner(name, params, run) }
    }

    const fn always_recorded(self) -> Self {
        Self { always_recorded: true, ..self }
    }

    const fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    const fn needs(self, needs: &'static [Source]) -> Self {
        Self { needs, ..self }
    }

    const fn unless(self, unless: &'static [FallbackCondition]) -> Self {
        Self { unless, ..self }
    }

    const fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Runs a function that is not [`Run::Async`].
    pub fn run_blocking(&self, context: &FileContext) -> LargeAnswer {
        context.check_wanted()?;
        match self.run {
            Run::Blocking(function) => function(context).map(Into::into),
            Run::Listing(function) => function(context),
            Run::Async(_) => unreachable!("`{}` runs as a task", self.name),
        }
    }

    pub fn signature(&self) -> Signature {
        let names = self.params.split(',').filter_map(|param| param.split_inclusive('=').next());
        Signature::declared(&names.collect::<Vec<_>>().join(","))
    }

    /// The arguments as Salt records them. Of a wheel call by keywords, it shows those without a
    /// default by position, and fills in the rest.
    pub fn fun_args(&self, given: &Arguments) -> Value {
        let by_keywords = self.family == Family::Wheel && given.positional.is_empty();
        let Some(Args(mut bound)) = self.bind(given.clone()).filter(|_| by_keywords) else {
            return given.to_fun_args();
        };
        for param in self.params.split(',').map(str::trim) {
            match param.split_once('=') {
                None => bound.positional.extend(bound.keywords.shift_remove(param)),
                Some((name, default)) => {
                    let default = if default.is_empty() { Value::Null } else { typed(default) };
                    bound.keywords.entry(name).or_insert(default);
                }
            }
        }
        bound.to_fun_args()
    }

    /// `None` if the arguments do not fit. The call then fails under any executor.
    fn bind(&self, mut arguments: Arguments) -> Option<Args> {
        let signature = self.signature();
        arguments.keywords.retain(|name, _| signature.takes(name));
        signature.bind(&arguments).ok().map(Args)
    }

    /// Whether the native function would give the same answer as Salt for this call.
    fn can_serve(&self, files: &MasterFiles, call: &FunctionCall) -> bool {
        let defers = |args: Args| self.unless.iter().any(|unless| (unless.holds)(files, &args));
        files.series() >= self.since
            && self.needs.iter().all(|source| files.obstacle(*source).is_none())
            && !self.bind(call.arguments.clone()).is_some_and(defers)
    }

    /// The site's own module that stands in place of this function's.
    fn replacement(&self, files: &MasterFiles) -> Option<String> {
        let kind = if self.family == Family::Runner { "runners" } else { "wheel" };
        files.replacement(kind, self.name.split('.').next()?)
    }
}

fn table() -> impl Iterator<Item = &'static Native> {
    MODULES.iter().copied().flatten()
}

pub(super) fn named(call: &FunctionCall) -> Option<&'static Native> {
    table().find(|native| native.family == call.family && native.name == call.function)
}

/// What the master's files say of a call that has a native function.
#[derive(Default)]
pub(super) struct Assessment {
    /// `None` if the site has a module of its own in its place.
    pub native: Option<&'static Native>,
    pub can_serve: bool,
    /// Why the call must not be handed to Salt. It is not checked if the call will run natively.
    pub objection: Option<String>,
}

impl Native {
    /// `must_record` tells whether the call has to enter the job cache, and `is_delegated` whether
    /// the master runs it in any case.
    pub fn assess(
        &'static self,
        files: &MasterFiles,
        call: &FunctionCall,
        must_record: bool,
        is_delegated: bool,
    ) -> Assessment {
        let native = self.replacement(files).is_none().then_some(self);
        let can_serve = native.is_some()
            && self.can_serve(files, call)
            && (!must_record || files.job_cache().is_ok());
        let goes_to_salt = is_delegated || !can_serve;
        let objection = if goes_to_salt { objection(files, self, call) } else { None };
        Assessment { native, can_serve, objection }
    }
}

/// Why this call must not be handed to Salt, which would follow a path out of its root, or the like.
fn objection(files: &MasterFiles, native: &Native, call: &FunctionCall) -> Option<String> {
    // The master reads a runner's positional text once more, and may find keywords in it.
    let mut reread = Arguments::as_runner_reads(&call.arguments.positional);
    reread.keywords.extend(call.arguments.keywords.clone());
    let readings = [call.arguments.clone()].into_iter();
    (readings.chain((call.family == Family::Runner).then_some(reread)))
        .find_map(|arguments| (native.guard)(files, &native.bind(arguments)?).err())
        .map(Failure::into_message)
}

/// Each setting or site module that takes functions off the native path, with those functions.
pub(crate) fn off_native_path(files: &MasterFiles) -> Vec<(String, Vec<String>)> {
    let mut by_cause = IndexMap::<String, Vec<String>>::new();
    for native in table().filter(|native| files.series() >= native.since) {
        // A call that is recorded must enter the job cache.
        let is_recorded = native.always_recorded || files.config().own.record_reads;
        let unstorable = files.job_cache().is_err();
        let sources =
            native.needs.iter().chain((is_recorded && unstorable).then_some(&Source::Jobs));
        let causes = sources.filter_map(|source| files.obstacle(*source));
        let function = format!("{}.{}", native.family.name(), native.name);
        for cause in causes.chain(native.replacement(files)) {
            let functions = by_cause.entry(cause).or_default();
            if !functions.contains(&function) {
                functions.push(function.clone());
            }
        }
    }
    by_cause.into_iter().collect()
}
