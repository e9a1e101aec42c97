//! The functions that need only the master's files, its bus and a publish. A file per module.

mod jobs;
mod key;

use futures_util::future::BoxFuture;

use super::context::{Answer, Args, Context};
use crate::call::{Family, FunctionCall, Signature};
use crate::config::Data;
use crate::salt::Master;

const MODULES: &[&[Native]] = &[jobs::FUNCTIONS, key::FUNCTIONS];

#[derive(Clone, Copy)]
pub(super) enum Run {
    /// Only reads or writes files.
    Blocking(fn(&Context) -> Answer),
    Async(fn(Context) -> BoxFuture<'static, Answer>),
}

/// Makes a table entry of an `async fn(Arc<Context>) -> Answer`.
macro_rules! task {
    ($function:path) => {
        $crate::functions::native::Run::Async(|context| Box::pin($function(context.into())))
    };
}
use task;

pub(super) struct Native {
    family: Family,
    name: &'static str,
    /// As [`Signature::declared`] reads them.
    pub params: &'static str,
    pub run: Run,
    /// Whether a sync call fires events and enters the job cache.
    pub changes: bool,
    /// It goes to Python once a setting has moved any of these.
    needs: &'static [Data],
    /// Whether this call, on this master, needs Python all the same.
    defers: fn(&Master, &Args) -> bool,
}

impl Native {
    const fn runner(name: &'static str, params: &'static str, run: Run) -> Self {
        Self {
            family: Family::Runner,
            name,
            params,
            run,
            changes: false,
            needs: &[],
            defers: |_, _| false,
        }
    }

    const fn wheel(name: &'static str, params: &'static str, run: Run) -> Self {
        Self { family: Family::Wheel, ..Self::runner(name, params, run) }
    }

    const fn changes(self) -> Self {
        Self { changes: true, ..self }
    }

    const fn needs(self, needs: &'static [Data]) -> Self {
        Self { needs, ..self }
    }

    const fn unless(self, defers: fn(&Master, &Args) -> bool) -> Self {
        Self { defers, ..self }
    }

    pub fn signature(&self) -> Signature {
        Signature::declared(self.params)
    }

    /// Whether it would answer this call from the right place.
    pub fn can_serve(&self, master: &Master, call: &FunctionCall) -> bool {
        let signature = self.signature();
        let mut arguments = call.arguments.clone();
        arguments.keywords.retain(|name, _| signature.takes(name));
        self.needs.iter().all(|data| master.settings().moved_by(*data).is_none())
            && !(self.defers)(master, &Args(signature.bind(&arguments).unwrap_or_default()))
    }
}

/// The native function of this name, unless the site has a module of its own in its place.
pub(super) fn find(master: &Master, call: &FunctionCall) -> Option<&'static Native> {
    let native = MODULES
        .iter()
        .copied()
        .flatten()
        .find(|native| native.family == call.family && native.name == call.function)?;
    let kind = if call.family == Family::Runner { "runners" } else { "wheel" };
    master.settings().site_module(kind, native.name.split('.').next()?).is_none().then_some(native)
}
