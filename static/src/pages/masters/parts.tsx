/** Which master something belongs to. Where there is only one, only warnings are drawn. */

import { useUser } from "../../api/session";
import type { JobRequest, JobSummary, Minion, Preview, RolloutSummary } from "../../api/types";
import { idsOnSeveralMasters, type Located } from "../../lib/masters";
import { plural, sentence } from "../../lib/text";
import { Names } from "../../ui/CallText";
import type { IconName } from "../../ui/Icon";
import { Notice, Prose } from "../../ui/Page";
import { Mark, Status, wordFor, type Tone } from "../../ui/Status";
import type { Column } from "../../ui/Table";

type Part = NonNullable<(JobSummary | RolloutSummary)["masters"]>[number];

const PART_LOOKS: Record<Part["state"], [Tone, IconName]> = {
  pending: ["quiet", "dots"],
  planned: ["good", "check"],
  sent: ["good", "check"],
  refused: ["bad", "slashed"],
  not_reached: ["warn", "alert"],
  unknown: ["warn", "question"],
};

function PartState({ state }: Pick<Part, "state">) {
  const [tone, icon] = PART_LOOKS[state];
  return (
    <Mark tone={tone} icon={icon}>
      {wordFor(state)}
    </Mark>
  );
}

/** Each master's part of a job or rollout. Why one is missing is among the warnings. */
export function MasterParts({ parts = [] }: { parts?: readonly Part[] }) {
  if (useUser().masters.length === 0 || parts.length === 0) return null;
  return (
    <ul class="parts" aria-label="Masters">
      {parts.map(({ master, state, reason }) => (
        <li key={master} class="card" title={reason ?? undefined}>
          <strong>{master}</strong> <PartState state={state} />
          {state === "sent" && reason && <span class="muted"> {sentence(reason)}</span>}
        </li>
      ))}
    </ul>
  );
}

/** What each master says of a call before it is sent. */
export function MasterVerdicts({ parts = [] }: { parts: Preview["masters"] }) {
  if (parts.length === 0) return null;
  return (
    <ul class="parts" aria-label="Each master's verdict">
      {parts.map(({ master, state, allowed, minions }) => (
        <li key={master} class="card">
          <strong>{master}</strong>{" "}
          {state !== "answered" ? (
            <PartState state={state} />
          ) : allowed === false ? (
            <PartState state="refused" />
          ) : (
            plural(minions.length, "minion")
          )}
        </li>
      ))}
    </ul>
  );
}

/** A preview lists an id once for each host that has it. This explains the repeats. */
export function SharedIds({ parts = [] }: { parts: Preview["masters"] }) {
  const ids = idsOnSeveralMasters(parts);
  if (ids.size === 0) return null;
  return (
    <p class="hint">
      Several masters know <Names names={[...ids]} most={8} />. A host that is connected to several
      masters runs the job once. If different hosts share an id, each of them runs it.
    </p>
  );
}

export function SentTo({ masters }: Pick<JobRequest, "masters">) {
  const names = [masters ?? []].flat();
  if (names.length === 0) return null;
  return (
    <p>
      It is sent to {names.length === 1 ? "the master" : "the masters"}{" "}
      <Names names={names} most={20} />
    </p>
  );
}

/** An answer's warnings, such as that a master's part of a list is old or missing. */
export function Warnings({ of }: { of?: { warnings?: readonly string[] | null } | null }) {
  return (
    <>
      {of?.warnings?.map((warning) => (
        <Notice key={warning} tone="warn">
          <Prose text={warning} />
        </Notice>
      ))}
    </>
  );
}

/** What follows a minion's id. */
export function OnMaster({ of: { master } }: { of: Located }) {
  const hasSeveral = useUser().masters.length > 0;
  return hasSeveral && master ? <span class="on-master"> on {master}</span> : null;
}

export function MinionName({ of }: { of: Located }) {
  return (
    <strong>
      {of.minion}
      <OnMaster of={of} />
    </strong>
  );
}

export function MinionPresence({ minion }: { minion: Minion }) {
  const masters = minion.connected_to ?? [];
  return (
    <Status state={minion.presence}>
      {masters.length > 0 ? `connected to ${masters.join(", ")}` : undefined}
    </Status>
  );
}

export function MasterTags({ names }: { names?: readonly string[] | null }) {
  return (
    <span class="tags">
      {names?.map((name) => (
        <span key={name} class="tag">
          {name}
        </span>
      ))}
    </span>
  );
}

/** A table's column of masters, or no column. */
export function useMasterColumn<T>(
  namesOf: (item: T) => readonly string[] | null | undefined,
): Column<T>[] {
  if (useUser().masters.length === 0) return [];
  return [{ name: "Masters", cell: (item) => <MasterTags names={namesOf(item)} /> }];
}
