/** A minion's timeline: each state that changed something, under its run. */

import { api } from "../../api/client";
import { usePages } from "../../api/queries";
import type { Change } from "../../api/types";
import { href, setQuery, usePlace } from "../../lib/router";
import { clip } from "../../lib/text";
import { QueryField, Switch } from "../../ui/Fields";
import { Await, Card, Empty } from "../../ui/Page";
import { Pager } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { StartedBy } from "../history/StartedBy";
import { State } from "../job/StateRun";
import { useMasterFilter } from "../masters/choice";
import { titleOf } from "./label";

function byRun(changes: Change[]): [Change, ...Change[]][] {
  const runs: [Change, ...Change[]][] = [];
  for (const change of changes) {
    const run = runs.at(-1);
    if (run?.[0].jid === change.jid) run.push(change);
    else runs.push([change]);
  }
  return runs;
}

export function Changes({ minion }: { minion: string }) {
  const { query } = usePlace();
  const hidesRoutine = query.get("routine") === "hidden";
  const filter = {
    ...useMasterFilter(),
    minion,
    name: query.get("name")?.trim(),
    changes_every_run: hidesRoutine ? false : undefined,
  };
  const changes = usePages(filter, (cursor, signal) =>
    api.get("/changes", { query: { ...filter, cursor, limit: 20 }, signal }),
  );
  return (
    <Card title="Changes">
      <div class="toolbar">
        <QueryField name="name" label="State, file or package" placeholder="/etc/hosts" />
        <Switch
          label="Hide routine changes"
          hint="Hides the states that report a change on every run."
          isOn={hidesRoutine}
          onChange={(isOn) => setQuery({ routine: isOn ? "hidden" : null })}
        />
      </div>
      <Await query={changes}>
        {(items) =>
          items.length === 0 ? (
            <Empty icon="change" title="No changes to show">
              {filter.name && "The filter takes a whole id, path or package name."}
            </Empty>
          ) : (
            <ol class="timeline card-body" aria-label="Runs that changed something, newest first">
              {byRun(items).map((run) => (
                <Run key={run[0].jid} changes={run} />
              ))}
            </ol>
          )
        }
      </Await>
      <Pager label="changes" list={changes} />
    </Card>
  );
}

function Run({ changes }: { changes: [Change, ...Change[]] }) {
  const [{ time, jid, minion, started_by: startedBy }] = changes;
  return (
    <li class="state-run">
      <div class="result-head">
        <strong>
          <Time at={time} isExact />
        </strong>
        <a href={href(["jobs", jid], { minion })}>
          {clip(startedBy.function, 80) || "A state run"}
        </a>
        <StartedBy job={startedBy} />
      </div>
      {changes.map((change, at) => (
        <State
          key={at}
          startsOpen={false}
          tag={change.changes_every_run ? "every run" : undefined}
          state={{
            id: titleOf(change),
            function: change.function ?? "",
            name: change.name ?? titleOf(change),
            sls: change.sls ?? "",
            verdict: change.failed ? "failed" : "changed",
            comment: change.comment ?? undefined,
            changes: change.changes ?? undefined,
            warnings: undefined,
          }}
          note={noteOn(change)}
        />
      ))}
    </li>
  );
}

function noteOn({ changes, changes_hidden, changes_truncated }: Change): string | undefined {
  if (changes_hidden) return "The changes are hidden, since this is someone else's job.";
  if (changes_truncated) return "Only the start of the changes is kept here. The run has them all.";
  return changes === null ? "The changes are no longer stored." : undefined;
}
