//! Stores a request, and waits for its answer.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{
    ANSWER_GRACE, CLAIM_WAIT, Deadline, ErrorKind, LARGEST_BODY, POLL, Relay, RemoteError, Request,
    encode,
};
use crate::auth::Principal;
use crate::store::{NewRequest, RequestState, Store, Subject};

/// How a stored request ended.
enum Ending {
    Answered(String),
    /// No gateway has claimed it, and none will.
    Unclaimed(RemoteError),
    /// A gateway may have claimed it.
    Unanswered(&'static str),
}

impl Relay {
    /// Has a gateway of `master` answer the request for `who`, at most once. This gateway answers
    /// for its own master, without the database.
    pub async fn ask<R: Request>(
        &self,
        who: &Principal,
        master: &str,
        request: &R,
    ) -> Result<R::Answer, RemoteError> {
        self.ask_as(Some(who), master, request).await
    }

    /// Asks all the masters at once. The answers are in their order.
    pub async fn ask_each<R: Request>(
        &self,
        who: &Principal,
        masters: &[String],
        request: &R,
    ) -> Vec<(String, Result<R::Answer, RemoteError>)> {
        let answers = join_all(masters.iter().map(|master| self.ask(who, master, request))).await;
        masters.iter().cloned().zip(answers).collect()
    }

    /// For a request that [`Self::serve_internal`] answers.
    pub async fn ask_internal<R: Request>(
        &self,
        master: &str,
        request: &R,
    ) -> Result<R::Answer, RemoteError> {
        self.ask_as(None, master, request).await
    }

    async fn ask_as<R: Request>(
        &self,
        who: Option<&Principal>,
        master: &str,
        request: &R,
    ) -> Result<R::Answer, RemoteError> {
        let body_json = encode(request)?;
        let ending = if master == self.own_name() && request.runner().is_none() {
            let deadline = Deadline(Instant::now() + R::TIME_LIMIT);
            let (handler, _) = self.handler(R::KIND)?;
            self.tasks.spawn(handler(who.cloned(), deadline, body_json)).await.map(Ending::Answered)
        } else {
            let runner = request.runner().map(String::from);
            let request =
                NewRequest { runner, ..self.new_request(who, master, R::KIND, body_json)? };
            // In a task, so that a caller who hangs up leaves no answer in the database.
            self.tasks.spawn(exchange(self.store.clone(), request, R::TIME_LIMIT)).await
        };
        let unanswered = if R::CHANGES { ErrorKind::Unknown } else { ErrorKind::Unavailable };
        match ending.unwrap_or(Ending::Unanswered("the gateway failed while handling it")) {
            Ending::Answered(json) => serde_json::from_str(&json).unwrap_or_else(|_| {
                let why = "its answer cannot be read; do all gateways have the same version?";
                Err(RemoteError::new(unanswered, why))
            }),
            Ending::Unclaimed(error) => Err(error),
            Ending::Unanswered(why) => Err(RemoteError::new(unanswered, why)),
        }
    }

    fn new_request(
        &self,
        who: Option<&Principal>,
        master: &str,
        kind: &'static str,
        body_json: String,
    ) -> Result<NewRequest, RemoteError> {
        if body_json.len() > LARGEST_BODY {
            let why = format!("a request to another master may have {} MiB", LARGEST_BODY >> 20);
            return Err(RemoteError::new(ErrorKind::Invalid, why));
        }
        let caller_json = |who: &Principal| match who.for_another_master() {
            Some(caller) => encode(&caller),
            None => Err(RemoteError::new(
                ErrorKind::Forbidden,
                format!(
                    "only the master {} can decide this user's calls; log in at a gateway of {master}",
                    self.own_name()
                ),
            )),
        };
        Ok(NewRequest {
            id: hex::encode(rand::random::<[u8; 16]>()),
            master: master.into(),
            kind,
            runner: None,
            user_name: who.map(|who| who.identity.name.clone()).unwrap_or_default(),
            caller_json: who.map(caller_json).transpose()?,
            body_json,
        })
    }
}

async fn exchange(store: Store, request: NewRequest, time_limit: Duration) -> Ending {
    let id = request.id.clone();
    let mut prompt = store.watch(Subject::Answer(&id));
    let now = match store.shared_time().await {
        Ok(now) => now,
        Err(error) => return Ending::Unclaimed(error.into()),
    };
    let began = Instant::now();
    let claim_wait = CLAIM_WAIT.min(time_limit);
    let [claim_by, deadline] = [claim_wait, time_limit].map(|wait| now + wait.as_secs_f64());
    match store.add_request(&request, claim_by, deadline).await {
        Ok(true) => {}
        Ok(false) => {
            let why = "too many requests are waiting for its gateways";
            return Ending::Unclaimed(RemoteError::unavailable(why));
        }
        // It may have been stored all the same.
        Err(error) => tracing::warn!(%error, "a request to another master may not be stored"),
    }
    let is_for_one_gateway = request.runner.is_some();
    drop(request);
    let mut why = "the gateways' database does not answer";
    let ending = loop {
        prompt.or_after(POLL).await;
        let is_claim_over = began.elapsed() >= claim_wait;
        match store.request_state(&id).await {
            Ok(RequestState::Answered(json)) => break Ending::Answered(json),
            Ok(RequestState::Waiting) if is_claim_over => {
                if let Ok(true) = store.withdraw_request(&id).await {
                    let seconds = claim_wait.as_secs();
                    let why = match is_for_one_gateway {
                        true => {
                            "no gateway that answers runs this call in a way that can be stopped"
                                .into()
                        }
                        false => format!("none of its gateways took the request in {seconds} s"),
                    };
                    return Ending::Unclaimed(RemoteError::unavailable(why));
                }
            }
            Ok(RequestState::Gone) if is_claim_over => {
                return Ending::Unanswered("the gateways' database has lost the request");
            }
            Ok(RequestState::Claimed) => why = "its gateway took the request, and did not answer",
            Ok(RequestState::Waiting | RequestState::Gone) | Err(_) => {}
        }
        if began.elapsed() >= time_limit + ANSWER_GRACE {
            break Ending::Unanswered(why);
        }
    };
    // If this fails, the sweep removes it.
    let _ = store.remove_request(&id).await;
    ending
}
