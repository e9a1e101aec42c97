//! Says in words how a task's rollout proceeds.

use saltgate_api::rollouts::BatchSize;
use saltgate_api::tasks::{TaskPlan, TaskPlanCheck};

use crate::output::{Text, Tone, words};

pub fn describe(plan: &TaskPlan) -> Text {
    let mut lines = Vec::from_iter((1..).zip(&plan.stages).map(|(at, size)| stage(plan, at, size)));
    if let Some(grain) = &plan.group_by {
        lines.push(format!("Batches are split so that none mixes values of the grain {grain}."));
    }
    lines.push(plan.check.as_ref().map_or("It has no health check.".into(), check));
    if plan.batch_wait_seconds > 0.0 {
        lines.push(format!("It waits {}s between batches.", plan.batch_wait_seconds));
    }
    lines.push(match plan.max_failures {
        0 => "It halts if any minion fails.".into(),
        1 => "It halts if more than 1 minion fails.".into(),
        most => format!("It halts if more than {most} minions fail."),
    });
    let mut text = Text::default();
    for line in lines {
        // Not `block`, where a line break in a name would start a line that passes for a stage.
        text.spaces(2).add(Tone::Plain, line).end_line();
    }
    text
}

fn stage(plan: &TaskPlan, number: u32, size: &BatchSize) -> String {
    let size = match size {
        BatchSize::Count(count) => words::count(*count as usize, "minion"),
        BatchSize::Share(share) => format!("{share} of the minions"),
    };
    // Only the last stage repeats, and no hold follows its final batch.
    let (batches, hold) = if number as usize == plan.stages.len() {
        let who = if number == 1 { "all" } else { "the rest" };
        (format!("{who}, in batches of {size}"), "between these batches")
    } else {
        (size, "after this stage")
    };
    match plan.hold_after.contains(&number) {
        true => format!("Stage {number}: {batches}. It holds {hold}, until someone resumes it."),
        false => format!("Stage {number}: {batches}."),
    }
}

fn check(check: &TaskPlanCheck) -> String {
    let TaskPlanCheck { function, has_expect, timeout_seconds } = check;
    let value = if *has_expect { "the value that the task expects" } else { "anything but false" };
    format!(
        "Health check after each batch: {function} must succeed and return {value} within {timeout_seconds}s."
    )
}
