/** Accepts the pending minion keys whose fingerprints are in a pasted list. */

import { useState } from "preact/hooks";
import { api, ApiError } from "../../api/client";
import { ONCE, useQuery } from "../../api/queries";
import type { Key } from "../../api/types";
import { news } from "../../lib/news";
import { number, plural } from "../../lib/text";
import { Names } from "../../ui/CallText";
import { Confirm } from "../../ui/Dialog";
import { CodeField } from "../../ui/Fields";
import { Failure, Notice } from "../../ui/Page";
import { useMasterFilter } from "../masters/choice";
import { SentTo } from "../masters/parts";
import { fingerprintsIn } from "./fingerprints";

const KEYS_PER_REQUEST = 500;

async function fetchPending(masters: string[] | undefined, signal: AbortSignal): Promise<Key[]> {
  const keys = [];
  let cursor: string | undefined;
  do {
    const query = { state: "pending" as const, masters, limit: 1000, cursor };
    const page = await api.get("/keys", { query, signal });
    keys.push(...page.items);
    cursor = page.next_cursor ?? undefined;
  } while (cursor);
  return keys;
}

async function acceptAll(keys: Key[], masters?: string[]): Promise<string[]> {
  const refused = [];
  const allWarnings = [];
  for (let at = 0; at < keys.length; at += KEYS_PER_REQUEST) {
    const some = keys.slice(at, at + KEYS_PER_REQUEST);
    const body = { keys: some.map(({ id, fingerprint }) => ({ id, fingerprint })), masters };
    const { items, warnings } = await api.post("/accept-keys", { body });
    allWarnings.push(...warnings);
    refused.push(...items.filter(({ accepted }) => !accepted));
  }
  const done = `Accepted ${plural(keys.length - refused.length, "minion key")}`;
  if (refused.length > 0) {
    const causes = refused.slice(0, 5).map(({ id, reason }) => `${id}: ${reason ?? "refused"}`);
    throw new ApiError(
      `${done}, and could not accept ${refused.length}. ${causes.join("; ")}`,
      409,
      "conflict",
    );
  }
  news.set(`${done}.`);
  return allWarnings;
}

interface AcceptManyProps {
  /** The keys on the page. */
  shown: Key[];
  onChange: () => void;
  onWarnings: (warnings: string[]) => void;
  onClose: () => void;
}

export function AcceptMany({ shown, onChange, onWarnings, onClose }: AcceptManyProps) {
  const { masters } = useMasterFilter();
  const [text, setText] = useState("");
  // Loaded once, so that the list which is read is the list which is sent.
  const pending = useQuery(masters, (signal) => fetchPending(masters, signal), ONCE);
  const pasted = new Set(fingerprintsIn(text));
  const keys = (pending.data ?? []).filter(({ fingerprint }) => pasted.has(fingerprint));
  const unknown = pending.data ? pasted.size - new Set(keys.map((key) => key.fingerprint)).size : 0;
  const reload = () => {
    pending.reload();
    onChange();
  };
  return (
    <Confirm
      title="Accept minion keys by fingerprint"
      verb={`Accept ${plural(keys.length, "minion key")}`}
      isBlocked={keys.length === 0}
      action={() => acceptAll(keys, masters).then(onWarnings).finally(reload)}
      onClose={onClose}
    >
      <CodeField
        label="Fingerprints"
        hint={
          <>
            Paste what <code>salt-call --local key.finger</code> prints on each minion. Text around
            the fingerprints is ignored.
          </>
        }
        problem={
          text.trim() && pasted.size === 0 ? "This text contains no fingerprint." : undefined
        }
        value={text}
        onChange={setText}
      />
      <p>
        <button
          type="button"
          class="link"
          onClick={() => setText(shown.map((key) => `${key.id} ${key.fingerprint}`).join("\n"))}
        >
          Fill in the {plural(shown.length, "minion key")} on this page
        </button>
      </p>
      <Failure error={pending.error} retry={pending.reload} />
      {keys.length > 0 && (
        <p>
          Whoever holds these minion keys will get the jobs and pillar of{" "}
          <Names names={keys.map(({ id }) => id)} most={200} />
        </p>
      )}
      <SentTo masters={[...new Set(keys.flatMap((key) => key.masters ?? []))].sort()} />
      {unknown > 0 && (
        <Notice tone="warn">
          No pending minion key matches {number(unknown)} of these fingerprints.
        </Notice>
      )}
    </Confirm>
  );
}
