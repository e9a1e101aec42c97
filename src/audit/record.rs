//! What one audit record says.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::excerpt::{label_excerpt, mask_and_cut, size_note};
use crate::config::MaskSettings;
use crate::model::{
    Actor, Arguments, FunctionCall, Jid, KEYWORD_MARK, Map, MinionCall, Origin, RetentionClass,
    SshCall, Target, TaskRun, Work,
};
use crate::python;
use crate::store::{self, AuditKeys, AuditRow};

/// The longest caller-chosen text that is kept. PostgreSQL cannot index long values.
const LONGEST_NAME: usize = 512;
/// The longest target, or list of functions, that is kept.
const LONGEST_LIST: usize = 8192;

/// What was done: `login`, `logout`, `call`, `preview`, `cancel`, `job_data_delete`, `hook`,
/// `hook_redelivery_allow`, `request`, `rollout_start`, `rollout_pause`, `rollout_resume`, `rollout_cancel`,
/// `rollout_retry`, `api_key_create`, `api_key_revoke`, `session_revoke`, `user_revoke`, `signing_key_rotate`,
/// `master_forget` or `reload`. Later versions add more.
///
/// `call` is any job or function, changes of minions' keys included. `request` is a read, or a
/// refusal, that involved no call. `preview` is a call that a preview refused.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = AuditAction, example = "call")]
pub(crate) struct ActionName(pub String);

/// The actions that this version records. Name a new one in the comment of [`ActionName`] too.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Login,
    Logout,
    Call,
    Preview,
    Cancel,
    JobDataDelete,
    Hook,
    HookRedeliveryAllow,
    Request,
    RolloutStart,
    RolloutPause,
    RolloutResume,
    RolloutCancel,
    RolloutRetry,
    ApiKeyCreate,
    ApiKeyRevoke,
    SessionRevoke,
    UserRevoke,
    SigningKeyRotate,
    MasterForget,
    Reload,
}

/// `allowed` is recorded before the change is tried, and does not say that it succeeded.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = AuditVerdict)]
pub(crate) enum Verdict {
    Allowed,
    Refused,
}

/// One record of the audit trail, and one line of `audit_file`. What does not apply is null.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct AuditRecord {
    id: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    /// As in the answer's `X-Request-Id`. Null for the command line and a rollout's batches.
    #[schema(required)]
    request_id: Option<String>,
    action: ActionName,
    verdict: Verdict,
    /// Why it was refused.
    #[schema(required)]
    reason: Option<String>,
    #[schema(required, example = "ann")]
    user: Option<String>,
    #[schema(required, example = "pam")]
    eauth: Option<String>,
    /// The id of the API key that was used.
    #[schema(required)]
    api_key: Option<String>,
    /// That key's name. Records of version 0.1.0 have none.
    #[schema(required, example = "ci")]
    api_key_name: Option<String>,
    #[schema(required, example = "192.0.2.7")]
    address: Option<String>,
    /// What it was done to: a route, a hook's tag, a user, or the id of a rollout or an API key.
    #[schema(required)]
    subject: Option<String>,
    /// `minion`, `runner`, `wheel` or `ssh`.
    #[schema(required)]
    kind: Option<String>,
    /// The functions of a list are joined by commas.
    #[schema(required, example = "state.apply")]
    function: Option<String>,
    /// With secrets masked. For a list of functions, a list for each.
    #[schema(required)]
    args: Option<Vec<Value>>,
    #[schema(required, value_type = Option<std::collections::BTreeMap<String, Value>>)]
    kwargs: Option<Map>,
    /// As it was written; a list is joined by commas.
    #[schema(required, example = "web*")]
    target: Option<String>,
    #[schema(required)]
    target_type: Option<String>,
    /// The minions that the master's files said it would reach.
    #[schema(required)]
    minions: Option<Vec<String>>,
    #[schema(required)]
    jid: Option<String>,
    /// The task that made the call.
    #[schema(required, example = "deploy")]
    task: Option<String>,
    /// With secrets masked.
    #[schema(required, value_type = Option<std::collections::BTreeMap<String, Value>>)]
    task_inputs: Option<Map>,
    /// The SHA-256 of the task's definition, as `GET /tasks` and `saltgate check` show it.
    #[schema(required)]
    task_digest: Option<String>,
}

/// A record in the making, whose secrets are not masked yet.
#[derive(Clone)]
pub(crate) struct Entry {
    record: AuditRecord,
    origin: Origin,
    only_reads: bool,
}

impl Action {
    pub fn name(self) -> String {
        python::text(&json!(self)).into()
    }
}

impl Verdict {
    pub fn name(self) -> String {
        python::text(&json!(self)).into()
    }
}

impl Entry {
    /// An entry for an unauthenticated caller, or for an action on the gateway's host.
    pub fn anonymous(action: Action, origin: &Origin) -> Self {
        let id = Jid::generate();
        let record = AuditRecord {
            time: id.time(),
            // Two gateways may write in one microsecond.
            id: format!("{id}-{}", hex::encode(rand::random::<[u8; 4]>())),
            request_id: origin.request_id().map(String::from),
            address: origin.request_id().map(|_| origin.address().to_string()),
            action: ActionName(action.name()),
            verdict: Verdict::Allowed,
            reason: None,
            user: None,
            eauth: None,
            api_key: None,
            api_key_name: None,
            subject: None,
            kind: None,
            function: None,
            args: None,
            kwargs: None,
            target: None,
            target_type: None,
            minions: None,
            jid: None,
            task: None,
            task_inputs: None,
            task_digest: None,
        };
        Self { record, origin: origin.clone(), only_reads: false }
    }

    pub fn new(action: Action, actor: &Actor) -> Self {
        let mut entry = Self::anonymous(action, &actor.origin);
        entry.record.api_key.clone_from(&actor.api_key);
        entry.record.api_key_name =
            actor.api_key.as_ref().and_then(|id| actor.origin.api_key_name(id));
        entry.claiming(Some(&actor.identity.eauth), Some(&actor.identity.name))
    }

    /// An entry for the request's authenticated caller, or an anonymous one if there is none.
    pub fn of_request(action: Action, origin: &Origin) -> Self {
        origin
            .caller()
            .map_or_else(|| Self::anonymous(action, origin), |who| Self::new(action, &who))
    }

    /// An entry for a refused request. If its token or key is no longer valid, it still names the
    /// owner.
    pub fn of_refused_request(origin: &Origin, reason: &str) -> Self {
        let mut entry = Self::of_request(Action::Request, origin).refused(reason);
        let Some(ended) = origin.last_credential().filter(|_| origin.caller().is_none()) else {
            return entry;
        };
        (entry.record.api_key, entry.record.api_key_name) = ended.api_key.unzip();
        entry.claiming(Some(&ended.owner.eauth), Some(&ended.owner.name))
    }

    pub fn claiming(mut self, eauth: Option<&str>, user: Option<&str>) -> Self {
        (self.record.eauth, self.record.user) = (eauth.map(String::from), user.map(String::from));
        self
    }

    pub fn about(mut self, subject: impl Into<String>) -> Self {
        self.record.subject = Some(subject.into());
        self
    }

    pub fn refused(mut self, reason: impl ToString) -> Self {
        (self.record.verdict, self.record.reason) = (Verdict::Refused, Some(reason.to_string()));
        self
    }

    pub fn reading(mut self) -> Self {
        self.only_reads = true;
        self
    }

    pub fn with_jid(mut self, jid: &Jid) -> Self {
        self.record.jid = Some(jid.to_string());
        self
    }

    pub fn reaching(mut self, minions: Option<Vec<String>>) -> Self {
        self.record.minions = minions;
        self
    }

    pub fn function(self, call: &FunctionCall) -> Self {
        self.calling(call.family.name(), call.function.clone(), call.arguments.clone())
            .of_task(call.task.as_deref())
    }

    pub fn job(self, call: &MinionCall) -> Self {
        self.on_hosts("minion", &call.target, &call.work).of_task(call.task.as_deref())
    }

    pub fn task_named(mut self, name: &str) -> Self {
        self.record.task = Some(name.into());
        self
    }

    fn of_task(mut self, run: Option<&TaskRun>) -> Self {
        let Some(run) = run else { return self };
        let record = &mut self.record;
        let masked = run.masked(Arguments {
            positional: record.args.take().unwrap_or_default(),
            keywords: record.kwargs.take().unwrap_or_default(),
        });
        (record.args, record.kwargs) = (Some(masked.positional), Some(masked.keywords));
        (record.task_inputs, record.task_digest) = (run.inputs.clone(), Some(run.digest.clone()));
        self.task_named(&run.name)
    }

    pub fn ssh(self, call: &SshCall) -> Self {
        let mut entry = self.on_hosts("ssh", &call.target, &Work::One(call.invocation.clone()));
        entry.record.kwargs.get_or_insert_default().extend(call.options.clone());
        entry
    }

    fn on_hosts(mut self, kind: &str, target: &Target, work: &Work) -> Self {
        self.record.target_type = Some(target.kind().name().into());
        self.record.target = Some(match target.expression() {
            Value::Array(words) => words.iter().map(python::text).collect::<Vec<_>>().join(","),
            expression => python::text(expression).into(),
        });
        let mut arguments = match work {
            Work::One(one) => Arguments::as_checker_reads(&one.arg),
            Work::List(list) => Arguments {
                positional: list.iter().map(|one| one.arg.clone().into()).collect(),
                keywords: Map::new(),
            },
        };
        arguments.keywords.shift_remove(KEYWORD_MARK);
        let names: Vec<_> = work.invocations().iter().map(|one| one.function.as_str()).collect();
        self.calling(kind, names.join(","), arguments)
    }

    fn calling(mut self, kind: &str, function: String, arguments: Arguments) -> Self {
        let record = &mut self.record;
        (record.kind, record.function) = (Some(kind.into()), Some(function));
        (record.args, record.kwargs) = (Some(arguments.positional), Some(arguments.keywords));
        self
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn is_read(&self) -> bool {
        self.only_reads
    }

    pub(super) fn into_row(self, settings: &MaskSettings) -> AuditRow {
        let mut record = self.record;
        let is_refusal = record.verdict == Verdict::Refused;
        self.origin.mark_audited(is_refusal);
        record.mask(settings);
        let retention = match (is_refusal, self.only_reads) {
            (true, _) if self.origin.request_id().is_some() && self.origin.caller().is_none() => {
                RetentionClass::Anonymous
            }
            (true, _) => RetentionClass::Refusals,
            (false, true) => RetentionClass::Reads,
            (false, false) => RetentionClass::Lasting,
        };
        record.into_row(retention)
    }
}

impl AuditRecord {
    /// Takes out the secrets, and then cuts what is long.
    pub(super) fn mask(&mut self, settings: &MaskSettings) {
        if let (Some(args), Some(kwargs)) = (&mut self.args, &mut self.kwargs) {
            let functions = self.function.as_deref().unwrap_or_default();
            if let Err(bytes) = mask_and_cut(settings, functions, args, kwargs) {
                self.args = Some(vec![size_note(bytes).into()]);
                self.kwargs = None;
            }
        }
        if let Some(inputs) = &mut self.task_inputs
            && let Err(bytes) = mask_and_cut(settings, "task.run", &mut [], inputs)
        {
            inputs.values_mut().for_each(|value| *value = size_note(bytes).into());
        }
        let Self { user, eauth, api_key_name, subject, reason, function, target, task, .. } = self;
        let names =
            [user, eauth, api_key_name, subject, reason, task].map(|text| (text, LONGEST_NAME));
        for (text, longest) in
            names.into_iter().chain([(function, LONGEST_LIST), (target, LONGEST_LIST)])
        {
            if let Some(text) = text {
                *text = label_excerpt(settings, text, longest);
            }
        }
    }

    pub(super) fn is_call(&self) -> bool {
        self.action.0 == Action::Call.name()
    }

    /// The row that replaces that of an allowed change.
    pub(super) fn into_refusal(mut self, settings: &MaskSettings, reason: &str) -> AuditRow {
        self.verdict = Verdict::Refused;
        self.reason = Some(label_excerpt(settings, reason, LONGEST_NAME));
        self.into_row(RetentionClass::Refusals)
    }

    fn into_row(self, retention: RetentionClass) -> AuditRow {
        AuditRow {
            json: serde_json::to_string(&self).expect("a record has only text for keys"),
            at: store::now(),
            retention,
            function: self.function,
            keys: AuditKeys {
                action: Some(self.action.0),
                verdict: Some(self.verdict.name()),
                user: self.user,
                eauth: self.eauth,
                jid: self.jid,
                request_id: self.request_id,
            },
            id: self.id,
        }
    }
}
