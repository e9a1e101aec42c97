//! Runner and wheel calls.

use serde_json::Value;

use super::{Approved, Policy, Refusal, denied};
use crate::auth::Principal;
use crate::config::clients_of;
use crate::model::{Family, FunctionCall, Signature};
use crate::python;
use crate::salt::MasterFiles;
use crate::yaml;

/// Settings that decide who may do what, or that bring in files which could.
const GUARDED_SETTINGS: [&str; 12] = [
    "external_auth",
    "permissive_acl",
    "eauth_acl_module",
    "auth.pam.service",
    "auth_dirs",
    "publisher_acl_blacklist",
    "nodegroups",
    "include",
    "default_include",
    "saltgate",
    "rest_cherrypy",
    "rest_tornado",
];

impl Policy {
    /// Refuses a function that no arguments could make allowed, before any work is spent on it.
    pub fn may_name(&self, who: &Principal, call: &FunctionCall) -> Result<(), Refusal> {
        self.require_client(clients_of(call.family))?;
        self.audited(who, self.check_name(who, call), |entry| entry.function(call))
    }

    fn check_name(&self, who: &Principal, call: &FunctionCall) -> Result<(), Refusal> {
        if call.function.matches('.').count() != 1 {
            return Err(Refusal::Name(call.function.clone()));
        }
        if let Some(run) = &call.task {
            return self.check_task_function(who, run, call);
        }
        if self.rules(who).is_some_and(|rules| !rules.names_function(call.family, &call.function)) {
            return Err(denied(
                who,
                format!("no rule admits the {} `{}`", call.family.name(), call.function),
            ));
        }
        Ok(())
    }

    /// `call` must hold exactly the arguments that the function will get.
    pub async fn approve_function(
        &self,
        who: &Principal,
        call: FunctionCall,
        signature: Option<&Signature>,
    ) -> Result<Approved<FunctionCall>, Refusal> {
        self.require_client(clients_of(call.family))?;
        let verdict = self.check_function(who, &call, signature).await;
        self.audited(who, verdict, |entry| entry.function(&call))?;
        let viewer = self.listing_viewer(who, &call);
        Ok(Approved::new(who, call).outlining_for(viewer))
    }

    async fn check_function(
        &self,
        who: &Principal,
        call: &FunctionCall,
        signature: Option<&Signature>,
    ) -> Result<(), Refusal> {
        self.check_name(who, call)?;
        if let Some(rules) = self.rules(who).filter(|_| call.task.is_none()) {
            // Salt tests a wheel call's conditions on fields that the function never sees, so here
            // they are tested on the bound arguments.
            let bound = signature
                .filter(|_| call.family == Family::Wheel)
                .and_then(|signature| signature.both_ways(&call.arguments));
            if !rules.admits_function(
                call.family,
                &call.function,
                Some(bound.as_ref().unwrap_or(&call.arguments)),
            ) {
                return Err(denied(
                    who,
                    format!("no rule admits `{}` with these arguments", call.function),
                ));
            }
        }
        if may_read_own_settings(call) && !self.has_full_rights(who) {
            return Err(denied(who, "reading the `saltgate` section needs full rights".to_owned()));
        }
        if call.family != Family::Wheel
            || call.function != "config.update_config"
            || self.has_full_rights(who)
        {
            return Ok(());
        }
        let update = call.clone();
        if self.master.files(move |files| writes_guarded_setting(files, &update)).await? {
            return Err(denied(
                who,
                format!(
                    "writing or replacing any of {} needs full rights",
                    GUARDED_SETTINGS.join(", ")
                ),
            ));
        }
        Ok(())
    }
}

/// Our section holds secrets. The runner reads each part of its key as YAML too, where a backslash
/// can spell any letter.
fn may_read_own_settings(call: &FunctionCall) -> bool {
    let mut values = call.arguments.positional.iter().chain(call.arguments.keywords.values());
    call.family == Family::Runner
        && call.function == "config.get"
        && values.any(|value| {
            let text = python::text(value);
            text.contains("saltgate") || text.contains('\\')
        })
}

fn writes_guarded_setting(files: &MasterFiles, call: &FunctionCall) -> bool {
    let is_guarded =
        |settings: &Value| GUARDED_SETTINGS.iter().any(|name| settings.get(name).is_some());
    let mut values = call.arguments.positional.iter().chain(call.arguments.keywords.values());
    values.any(|value| {
        // Any argument may be the file's name. A file that cannot be read may hold anything.
        let replaced = files.drop_in(&python::text(value)).filter(|_| !value.is_object());
        is_guarded(value)
            || replaced.is_some_and(|file| file.settings().is_none_or(|old| is_guarded(&old)))
            || value
                .as_str()
                .and_then(|text| yaml::parse(text).ok())
                .is_some_and(|parsed| is_guarded(&parsed))
    })
}
