import { useMemo, useState } from "preact/hooks";
import { fetchResult } from "../../api/jobs";
import { ONCE, useQuery } from "../../api/queries";
import type { MinionResult } from "../../api/types";
import { fullName, minionKey } from "../../lib/masters";
import { hasReturned } from "../../lib/outcomes";
import { number, plural } from "../../lib/text";
import { Await } from "../../ui/Page";
import { Rows } from "../../ui/Rows";
import { Status, toneOf, wordFor } from "../../ui/Status";
import { MinionName, OnMaster } from "../masters/parts";
import { groupEntries, type Entry, type Group } from "./groups";
import { Result } from "./Result";
import type { JobTracker } from "./tracker";

const FIRST_GROUPS = 12;
const MOST_NAMED = 6;

interface ListProps {
  entries: readonly Entry[];
  onOpen: (entry: Entry) => void;
}

export function GroupList({ tracker, entries, onOpen }: ListProps & { tracker: JobTracker }) {
  const groups = useMemo(() => groupEntries(entries), [entries]);
  const [shown, setShown] = useState(FIRST_GROUPS);
  return (
    <>
      {groups.slice(0, shown).map((group) => (
        <GroupCard key={group.key} tracker={tracker} group={group} onOpen={onOpen} />
      ))}
      {groups.length > shown && (
        <button class="button" onClick={() => setShown(shown + FIRST_GROUPS)}>
          Show more of the other {plural(groups.length - shown, "group")}
        </button>
      )}
    </>
  );
}

function GroupCard({
  tracker,
  group,
  onOpen,
}: {
  tracker: JobTracker;
  group: Group;
  onOpen: ListProps["onOpen"];
}) {
  const { outcome, entries } = group;
  const [first] = entries;
  const [isListed, setListed] = useState(false);
  const sample = tracker.samples.get(group.key);
  const isShared = entries.length > 1;
  return (
    <section
      class={`card group ${toneOf(outcome)}`}
      aria-label={`${wordFor(outcome)}: ${fullName(first)}${isShared ? " and others" : ""}`}
    >
      <div class="card-head">
        <h3>
          <Status state={outcome}>
            {number(entries.length)} {wordFor(outcome)}
          </Status>
        </h3>
        <div class="members">
          {entries.slice(0, MOST_NAMED).map((entry) => (
            <button key={minionKey(entry)} class="member" onClick={() => onOpen(entry)}>
              {entry.minion}
              <OnMaster of={entry} />
            </button>
          ))}
          {entries.length > MOST_NAMED && (
            <button class="link" aria-expanded={isListed} onClick={() => setListed(!isListed)}>
              and {number(entries.length - MOST_NAMED)} more
            </button>
          )}
        </div>
        {Boolean(sample?.retcode) && <span class="muted">retcode {sample?.retcode}</span>}
      </div>
      {isListed && <EntryRows entries={entries} onOpen={onOpen} />}
      <div class="card-body stack">
        {!hasReturned(outcome) ? (
          <p>
            {entries.some(({ line }) => line !== first.line) && (
              <span class="muted">For example {first.minion}: </span>
            )}
            {first.line}
          </p>
        ) : sample ? (
          <Result result={sample} isShared={isShared || sample.minion !== first.minion} />
        ) : (
          <FetchedResult jid={tracker.jid} minion={first} isShared={isShared} />
        )}
      </div>
    </section>
  );
}

function FetchedResult({
  jid,
  minion,
  isShared,
}: {
  jid: string;
  minion: Entry;
  isShared: boolean;
}) {
  const loaded = useQuery(jid, (signal) => fetchResult(jid, minion, signal), ONCE);
  return (
    <Await query={loaded}>
      {(result: MinionResult | null) => result && <Result result={result} isShared={isShared} />}
    </Await>
  );
}

export function EntryRows({ entries, onOpen }: ListProps) {
  return (
    <Rows label="Results by minion" items={entries} id={minionKey}>
      {(entry) => (
        <button class="row" onClick={() => onOpen(entry)}>
          <MinionName of={entry} />
          <Status state={entry.outcome} />
          <span class="muted">{entry.line}</span>
        </button>
      )}
    </Rows>
  );
}
