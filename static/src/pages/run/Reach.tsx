import type { Loaded } from "../../api/queries";
import type { Preview } from "../../api/types";
import { number, plural, sentence } from "../../lib/text";
import { Names } from "../../ui/CallText";
import { Await, Card, Empty, Prose } from "../../ui/Page";
import { Mark } from "../../ui/Status";
import { MasterVerdicts, SharedIds, Warnings } from "../masters/parts";
import { hasUnknownMinions, reachesNobody } from "./preview";

const MOST_NAMED = 24;

export const UNKNOWN_MINIONS =
  "It may also reach minions that this master has no record of, such as those behind a syndic.";

/** Whom the target reaches, and whether the call is allowed there. */
export function Reach({ preview }: { preview: Loaded<Preview | null> }) {
  return (
    <Card title="Reach">
      <Await query={preview}>
        {(found) =>
          found ? (
            <div class="card-body stack" aria-live="polite">
              <p class="reach-head">
                <strong>{plural(found.minions.length, "minion")}</strong>
                {found.allowed === true && !reachesNobody(found) && (
                  <Mark tone="good" icon="checked">
                    Allowed
                  </Mark>
                )}
                {found.allowed === false && (
                  <Mark tone="bad" icon="crossed">
                    Not allowed
                  </Mark>
                )}
              </p>
              {found.minions.length > 0 && (
                <p class="members">
                  {/* Hosts on different masters may share an id. */}
                  {found.minions.slice(0, MOST_NAMED).map((id, index) => (
                    <span key={index} class="member">
                      {id}
                    </span>
                  ))}
                  {found.minions.length > MOST_NAMED && (
                    <span class="muted">and {number(found.minions.length - MOST_NAMED)} more</span>
                  )}
                </p>
              )}
              {found.undecided.length > 0 && (
                <p>
                  {plural(found.undecided.length, "more minion")} may match. That depends on data
                  that is not cached, or that you may not read:{" "}
                  <Names names={found.undecided} most={8} />
                </p>
              )}
              {hasUnknownMinions(found) && <p>{UNKNOWN_MINIONS}</p>}
              {found.reason && (
                <p>
                  <Prose text={sentence(found.reason)} />
                </p>
              )}
              <MasterVerdicts parts={found.masters} />
              <SharedIds parts={found.masters} />
              <Warnings of={found} />
              {found.rules.length > 0 && (
                <p class="hint">
                  By your rule{" "}
                  <code>{found.rules.map((rule) => JSON.stringify(rule)).join(", ")}</code>
                </p>
              )}
            </div>
          ) : (
            <Empty icon="fleet" title="Enter a target to see which minions it matches" />
          )
        }
      </Await>
    </Card>
  );
}
