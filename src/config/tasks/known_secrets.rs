//! Where the calls of tasks hold secret inputs.
//!
//! An event does not say that a task started its job, so such a call is known by its shape. A job
//! can outlast its task's definition, so the shapes of earlier definitions are kept too.

use indexmap::IndexSet;
use parking_lot::RwLock;
use serde_json::Value;

use super::Task;
use crate::model::SecretArguments;

/// How many shapes are kept besides those of the config in force.
const MOST_EARLIER: usize = 1024;

pub(crate) struct TaskSecrets {
    current: Vec<SecretArguments>,
    /// Oldest first.
    earlier: RwLock<IndexSet<SecretArguments>>,
}

impl TaskSecrets {
    pub(in crate::config) fn of(tasks: &[Task]) -> Self {
        let of_task = |task: &Task| {
            Vec::from_iter(task.templates().filter_map(|template| task.secret_arguments(template)))
        };
        Self { current: tasks.iter().flat_map(of_task).collect(), earlier: RwLock::default() }
    }

    pub fn all(&self) -> Vec<SecretArguments> {
        self.earlier.read().iter().chain(&self.current).cloned().collect()
    }

    pub fn remember(&self, shapes: Vec<SecretArguments>) {
        let mut earlier = self.earlier.write();
        earlier.extend(shapes.into_iter().filter(|shape| !self.current.contains(shape)));
        let surplus = earlier.len().saturating_sub(MOST_EARLIER);
        earlier.drain(..surplus);
    }

    /// A call's `arg` or `fun_args` with its secret inputs masked. `None` if it has none.
    pub fn masked(&self, fun: &Value, arg: &Value) -> Option<Value> {
        let (function, list) = fun.as_str().zip(arg.as_array())?;
        let mut masked = None;
        for shape in self.current.iter().chain(self.earlier.read().iter()) {
            if shape.fit(function, list) {
                shape.mask(masked.get_or_insert_with(|| list.clone()));
            }
        }
        masked.filter(|masked| masked != list).map(Value::from)
    }
}
