/** What a task's form opens with. */

import { openWithDraft } from "../../api/kept";
import type { User } from "../../api/session";
import type { JobSummary } from "../../api/types";
import type { Located } from "../../lib/masters";
import { href } from "../../lib/router";
import { mastersOf } from "../masters/choice";
import type { Texts } from "./inputs";

export const DRAFT_NAME = "task";

/** Secret inputs are no part of it: they go with the form. */
export interface TaskDraft {
  texts: Texts;
  /** The inputs of an earlier run, which stand in place of the defaults. */
  earlier?: Record<string, unknown> | null;
  /** The minions of that run. */
  earlierMinions?: string[];
  /** The minions that the user has narrowed the target to, or null if they have chosen all. */
  minions?: string[] | null;
  masters?: string[];
  isDryRun: boolean;
}

export const emptyDraft = (): TaskDraft => ({ texts: new Map(), isDryRun: false });

/** Someone who only reads another's run may not have its task. */
export const hasTaskOf = (user: User, run: { user: string }): boolean =>
  user.full_rights || (user.may.run_tasks && user.user === run.user);

/** Opens the task's form with this job's inputs and, if the task can be narrowed, its minions. */
export function editTaskRun(name: string, job: JobSummary, results: readonly Located[]): void {
  const draft: TaskDraft = {
    ...emptyDraft(),
    earlier: job.task_inputs,
    earlierMinions: [...new Set(results.map(({ minion }) => minion))],
    masters: mastersOf(job),
    isDryRun: job.dry_run,
  };
  openWithDraft(href(["tasks", name]), DRAFT_NAME, draft);
}
