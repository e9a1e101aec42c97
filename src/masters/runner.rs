//! A runner or wheel call on another master. There it is an ordinary job, under a jid of that master's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use super::Masters;
use super::part::unreadable_call;
use crate::auth::Principal;
use crate::dispatch::{Cause, DispatchError, Submission};
use crate::json;
use crate::model::{Arguments, Family, FunctionCall, Jid};
use crate::relay::{ANSWER_GRACE, Asked, ErrorKind, RemoteError, Request};
use crate::store::KeyClaim;

#[derive(Serialize, Deserialize)]
pub(super) struct StartFunction {
    family: Family,
    function: String,
    /// A list of the positional arguments, the keywords and the task.
    arguments_json: String,
}

impl Request for StartFunction {
    const KIND: &'static str = "start_function";
    const CHANGES: bool = true;
    /// The jid.
    type Answer = String;
}

impl StartFunction {
    fn new(call: FunctionCall) -> Self {
        let FunctionCall { family, function, arguments, task } = call;
        let arguments_json = json!([arguments.positional, arguments.keywords, task]).to_string();
        Self { family, function, arguments_json }
    }

    fn into_call(self) -> Option<FunctionCall> {
        let Self { family, function, arguments_json } = self;
        let list = json::parse(&arguments_json).ok()?;
        let arguments = Arguments {
            positional: list[0].as_array()?.clone(),
            keywords: list[1].as_object()?.clone(),
        };
        let task = Deserialize::deserialize(&list[2]).ok()?;
        Some(FunctionCall { family, function, arguments, task })
    }
}

impl Masters {
    pub(super) async fn call_function(
        &self,
        who: &Principal,
        call: FunctionCall,
        masters: &[String],
        claim: Option<KeyClaim>,
    ) -> Result<Jid, DispatchError> {
        let [master] = masters else {
            let names = masters.join(", ");
            let why = format!("a runner or wheel call runs on one master; name one of {names}");
            return Err(Cause::InvalidArguments(why).into());
        };
        if let Some(claim) = claim {
            claim.mark_sending(None).await?;
        }
        let answer = self.ask(who, master, &StartFunction::new(call)).await;
        let jid = answer.map_err(|error| error.of_master(master))?;
        let unreadable = || RemoteError::new(ErrorKind::Unknown, "its gateway gave no jid");
        Ok(Jid::parse(&jid).ok_or_else(|| unreadable().of_master(master))?)
    }

    pub(super) async fn start_function(
        self: Arc<Self>,
        asked: Asked,
        request: StartFunction,
    ) -> Result<String, RemoteError> {
        let call = request.into_call().ok_or_else(unreadable_call)?;
        let submitted = self.dispatch.submit(&asked.who, Submission::Function(call), None).await?;
        if let Some(job) = &submitted.job {
            self.hold(job);
        }
        // Waits for its first save, since the other gateway reads it from the database next.
        let _ = timeout(ANSWER_GRACE, self.jobs.current_row(&submitted.jid)).await;
        Ok(submitted.jid.to_string())
    }
}
