//! The `jobs` runner.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use jiff::civil::DateTime;
use serde_json::{Value, json};

use super::Run::{self, Blocking, Listing};
use super::{FallbackCondition, Native, task};
use crate::functions::context::{Answer, Args, Context, Failure, FileContext, LargeAnswer};
use crate::model::{Jid, Lazy, Map, MinionCall, Returned, Target, Work, as_list, secrets};
use crate::python::{self, Glob};
use crate::salt::files::calls;
use crate::salt::wire::markers::FIND_JOB;
use crate::salt::{ListedJob, MasterFiles, Source, StoredReturns, summarize};

const LIST_JOBS: &str = "ext_source=, outputter=, search_metadata=, search_function=, search_target=, start_time=, end_time=, display_progress=";
const QUERYING_ONE: &str = "Querying returner: local_cache";
const QUERYING_ALL: &str = "Querying returner local_cache for jobs.";
/// Returns of up to this many bytes, and listings of up to this many jobs, are read at once.
const FEW_BYTES: u64 = 64 << 10;
const FEW_JOBS: usize = 500;

pub(super) const FUNCTIONS: &[Native] = &[
    Native::runner("jobs.active", "display_progress=", task!(active)).needs(&[Source::Jobs]),
    of_cache("jobs.exit_success", "jid, ext_source=", Blocking(exit_success)),
    of_cache(
        "jobs.last_run",
        "ext_source=, outputter=, metadata=, function=, target=, display_progress=",
        Listing(last_run),
    ),
    of_cache("jobs.list_job", "jid, ext_source=, display_progress=", Listing(list_job)),
    of_cache("jobs.list_jobs", LIST_JOBS, Listing(list_jobs))
        .unless(&[OTHER_RETURNER, FREE_FORM_TIME]),
    of_cache(
        "jobs.list_jobs_filter",
        "count, filter_find_job=, ext_source=, outputter=, display_progress=",
        Listing(list_jobs_filter),
    ),
    of_cache(
        "jobs.lookup_jid",
        "jid, ext_source=, returned=, missing=, display_progress=",
        Listing(lookup_jid),
    ),
    of_cache("jobs.print_job", "jid, ext_source=", Listing(print_job)),
    Native::runner("jobs.master", "", Blocking(running_on_master)),
];

const fn of_cache(name: &'static str, params: &'static str, run: Run) -> Native {
    Native::runner(name, params, run).needs(&[Source::Jobs]).unless(&[OTHER_RETURNER])
}

const OTHER_RETURNER: FallbackCondition = FallbackCondition {
    when: "another `ext_source`",
    holds: |_, args| args.given("ext_source").is_some_and(|source| source != "local_cache"),
};

const FREE_FORM_TIME: FallbackCondition = FallbackCondition {
    when: "a free-form `start_time` or `end_time`",
    holds: |_, args| {
        let mut times = ["start_time", "end_time"].into_iter().filter_map(|name| args.given(name));
        times.any(|time| parse_time(time).is_none())
    },
};

/// Fires each message as progress, if the caller asked for that. It blocks.
fn display(
    context: &FileContext,
    messages: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(), Failure> {
    let mut wanted = messages.into_iter().filter(|_| context.args.flag("display_progress", false));
    wanted.try_for_each(|message| context.progress(message.as_ref()))
}

/// ISO 8601, and the spelling that listings and Salt's manual use. Python reads the rest.
fn parse_time(time: &Value) -> Option<DateTime> {
    let text = time.as_str()?;
    let formats = ["%Y, %b %d %H:%M:%S%.f", "%Y, %b %d %H:%M", "%Y, %b %d"];
    formats.into_iter().find_map(|format| DateTime::strptime(format, text).ok()).or_else(|| {
        let pieces = jiff::fmt::temporal::Pieces::parse(text)
            .ok()
            .filter(|pieces| pieces.offset().is_none())?;
        Some(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
    })
}

fn start_time(jid: &str) -> Value {
    Jid::parse(jid).map(|jid| jid.start_time()).unwrap_or_default().into()
}

/// A job in the job cache, with its returns unread.
struct CachedJob {
    load: Option<Value>,
    expected: BTreeSet<String>,
    returns: Arc<StoredReturns>,
}

impl CachedJob {
    fn open(files: &MasterFiles, jid: &str) -> Result<Self, Failure> {
        let cache = files.job_cache()?;
        let load = cache.load(jid)?;
        let (mut expected, returns) = cache.minions_and_returns(jid)?;
        if load.is_none() {
            expected.clear();
        }
        Ok(Self { load, expected, returns: returns.into() })
    }

    fn is_small(&self) -> bool {
        self.returns.bytes <= FEW_BYTES
    }

    /// Reads one minion's stored return, or `None` if it has none.
    fn reader(&self) -> impl Fn(&str) -> io::Result<Option<Returned>> + use<> {
        // Not the whole job: the load of a runner or a schedule holds its return once more.
        let returns = Arc::clone(&self.returns);
        // Salt stores generated keys and tokens with the call that made them.
        let has_secrets = self.load.as_ref().is_some_and(calls::is_call);
        move |minion| match returns.has(minion).then(|| returns.read(minion)) {
            Some(Ok(Some(stored))) if has_secrets => {
                let mut stored = stored.into_value();
                secrets::clean_function_record(&mut stored["return"]);
                Ok(Some(stored.into()))
            }
            read => read.unwrap_or(Ok(None)),
        }
    }

    /// What a reader keeps alive: the ids of those that returned.
    fn weight(&self) -> usize {
        self.returns.minions.iter().map(|id| size_of::<String>() + id.len()).sum()
    }
}

/// The fields of a job with its results.
fn record(files: &MasterFiles, jid: &str) -> Result<Vec<(String, Returned)>, Failure> {
    let job = CachedJob::open(files, jid)?;
    let mut summary = match &job.load {
        Some(load) => summarize(load),
        None => Map::from_iter([(
            "Error".into(),
            "Cannot contact returner or no job with this jid".into(),
        )]),
    };
    if !job.expected.is_empty() {
        summary.insert("Minions".into(), job.expected.iter().cloned().collect());
    }
    summary.insert("StartTime".into(), start_time(jid));
    let results = Lazy::by_id(job.returns.minions.clone(), job.reader()).holding(job.weight());
    let end_time = files.job_cache()?.end_time(jid);
    Ok((summary.into_iter().map(|(name, value)| (name, value.into())))
        .chain([("Result".into(), results.read_if(job.is_small())?)])
        .chain(end_time.map(|time| ("EndTime".into(), Value::from(time).into())))
        .collect())
}

fn list_job(context: &FileContext) -> LargeAnswer {
    display(context, [QUERYING_ONE])?;
    let jid = context.args.text("jid")?;
    let mut job = record(context.files, &jid)?;
    job.insert(0, ("jid".into(), Value::from(jid).into()));
    Ok(Returned::Map(job))
}

fn by_jid(files: &MasterFiles, jid: &str) -> LargeAnswer {
    Ok(Returned::map([(jid, Returned::Map(record(files, jid)?))]))
}

fn print_job(context: &FileContext) -> LargeAnswer {
    by_jid(context.files, &context.args.text("jid")?)
}

fn with_outputter(outputter: Option<&Value>, data: Returned) -> Returned {
    match outputter {
        Some(outputter) => Returned::map([("outputter", outputter.clone().into()), ("data", data)]),
        None => data,
    }
}

fn lookup_jid(context: &FileContext) -> LargeAnswer {
    display(context, [QUERYING_ONE])?;
    let job = CachedJob::open(context.files, &context.args.text("jid")?)?;
    let (stored, read) = (&job.returns.minions, job.reader());
    display(context, stored)?;
    let first = stored.iter().find_map(|minion| read(minion).transpose()).transpose()?;
    let outputter = first.and_then(|first| first.field("out")).map(Returned::into_value);
    let wants_returns = context.args.flag("returned", true);
    let wants_missing = context.args.flag("missing", false);
    // Only reading a file shows whether it is damaged, which makes its minion a missing one.
    let silent = job.expected.iter().filter(|id| wants_missing && !job.returns.has(id));
    let entries = stored.iter().chain(silent);
    let entries = entries.map(|id| (id.clone(), wants_missing && job.expected.contains(id)));
    let values = Lazy::map(
        entries.collect(),
        |(id, _)| id,
        move |(id, reports_missing)| {
            Ok(match read(id)? {
                Some(stored) => stored.field("return").filter(|_| wants_returns),
                None => reports_missing.then(|| json!("Minion did not return").into()),
            })
        },
    );
    let values = values.holding(job.weight()).read_if(job.is_small())?;
    Ok(with_outputter(outputter.filter(python::truthy).as_ref(), values))
}

fn exit_success(context: &FileContext) -> Answer {
    let job = CachedJob::open(context.files, &context.args.text("jid")?)?;
    let mut verdicts: Map = job.expected.iter().map(|id| (id.clone(), false.into())).collect();
    let read = job.reader();
    for minion in &job.returns.minions {
        context.check_wanted()?;
        let value = read(minion)?.and_then(|stored| stored.field("return"));
        if value.is_some_and(|value| python::truthy(&value.into_value())) {
            verdicts.insert(minion.clone(), true.into());
        }
    }
    Ok(verdicts.into())
}

/// The filters that `list_jobs` and `last_run` share under different names.
struct Search<'a> {
    metadata: Option<&'a Value>,
    functions: Option<Vec<Glob>>,
    targets: Option<Vec<Glob>>,
}

impl<'a> Search<'a> {
    fn new(args: &'a Args, prefix: &str) -> Result<Self, Failure> {
        let globs =
            |name: String| {
                let patterns = args.given(&name).map(|_| args.texts(&name)).transpose()?;
                Ok::<_, Failure>(patterns.map(|patterns| {
                    patterns.iter().map(|pattern| Glob::new(pattern.trim())).collect()
                }))
            };
        let metadata = args.given(&format!("{prefix}metadata"));
        Ok(Self {
            metadata,
            functions: globs(format!("{prefix}function"))?,
            targets: globs(format!("{prefix}target"))?,
        })
    }

    fn finds(&self, job: &ListedJob) -> bool {
        if self.metadata.is_none() && self.functions.is_none() && self.targets.is_none() {
            return true;
        }
        let summary = job.summary();
        let matches = |globs: &Option<Vec<Glob>>, field: &str| {
            let texts = || as_list(&summary[field]).iter().filter_map(Value::as_str);
            globs
                .as_ref()
                .is_none_or(|globs| texts().any(|text| globs.iter().any(|glob| glob.matches(text))))
        };
        let shares_a_pair = |wanted: &Value| {
            let stored = summary.get("Metadata").unwrap_or(&Value::Null);
            wanted
                .as_object()
                .into_iter()
                .flatten()
                .any(|(key, value)| stored.get(key) == Some(value))
        };
        self.metadata.is_none_or(shares_a_pair)
            && matches(&self.functions, "Function")
            && matches(&self.targets, "Target")
    }
}

fn list_jobs(context: &FileContext) -> LargeAnswer {
    display(context, [QUERYING_ALL])?;
    let args = context.args;
    let cache = context.files.job_cache()?;
    let search = Search::new(args, "search_")?;
    let (start, end) = (parse_time(args.value("start_time")), parse_time(args.value("end_time")));
    let in_period = |job: &ListedJob| {
        let period = start.unwrap_or(DateTime::MIN)..=end.unwrap_or(DateTime::MAX);
        (start.is_none() && end.is_none())
            || parse_time(&start_time(&job.jid)).is_some_and(|time| period.contains(&time))
    };
    let jobs = cache.list()?;
    // A change of `hash_type` can leave one jid in two folders.
    let found: Vec<_> = (jobs.chunk_by(|a, b| a.jid == b.jid))
        .filter_map(|same| same.iter().find(|job| in_period(job) && search.finds(job)).cloned())
        .collect();
    let is_small = found.len() <= FEW_JOBS;
    let files = context.files.for_lazy_reads();
    let listing = Lazy::map(
        found,
        |job| &job.jid,
        move |job| {
            let end_time = files.job_cache()?.end_time(&job.jid);
            Ok(Some(Returned::Json(job.json_with("EndTime", end_time.as_deref()).into())))
        },
    );
    Ok(with_outputter(args.given("outputter"), listing.read_if(is_small)?))
}

fn list_jobs_filter(context: &FileContext) -> LargeAnswer {
    display(context, [QUERYING_ALL])?;
    let args = context.args;
    let count =
        usize::try_from(args.optional_count("count")?.unwrap_or_default()).unwrap_or(usize::MAX);
    let hides_probes = args.flag("filter_find_job", true);
    let jobs = context.files.job_cache()?.list()?;
    let mut newest: Vec<_> = (jobs.iter().rev())
        .filter(|job| !hides_probes || &*job.function != FIND_JOB)
        .take(count)
        .cloned()
        .collect();
    newest.reverse();
    let is_small = newest.len() <= FEW_JOBS;
    let listing = Lazy::map(
        newest,
        |job| &job.jid,
        |job| Ok(Some(Returned::Json(job.json_with("JID", Some(&job.jid)).into()))),
    );
    Ok(with_outputter(args.given("outputter"), listing.into_list().read_if(is_small)?))
}

fn last_run(context: &FileContext) -> LargeAnswer {
    display(context, [QUERYING_ALL])?;
    let search = Search::new(context.args, "")?;
    match context.files.job_cache()?.list()?.iter().rev().find(|job| search.finds(job)) {
        Some(job) => by_jid(context.files, &job.jid),
        None => Ok(json!(false).into()),
    }
}

async fn active(context: Arc<Context>) -> Answer {
    let everywhere = MinionCall::new(Target::glob("*"), Work::one("saltutil.running", Vec::new()));
    let answers = context.returns_of(everywhere, false).await?;
    let listing = move |context: &FileContext| {
        let asked = python::repr(&answers.keys().collect());
        display(context, [format!("Attempting to contact minions: {asked}")])?;
        display(context, answers.keys().map(|id| format!("Received reply from minion {id}")))?;
        let mut active = Map::new();
        for answer in answers.entries() {
            let (minion, processes) = answer?;
            let processes = processes.into_value();
            for process in processes
                .as_array()
                .into_iter()
                .flatten()
                .filter(|process| process.get("jid").is_some())
            {
                let jid = python::text(&process["jid"]).into_owned();
                if !active.contains_key(&jid) {
                    let mut job = Value::from(summarize(process));
                    job["StartTime"] = start_time(&jid);
                    job["Running"] = json!([]);
                    let (_, returns) = context.files.job_cache()?.minions_and_returns(&jid)?;
                    job["Returned"] = returns.minions.into();
                    active.insert(jid.clone(), job);
                }
                if let Some(running) = active[&jid]["Running"].as_array_mut() {
                    running.push(json!({&minion: process["pid"]}));
                }
            }
        }
        Ok(active.into())
    };
    context.with_files(listing).await
}

fn running_on_master(context: &FileContext) -> Answer {
    Ok(context.files.running_calls()?.into())
}
