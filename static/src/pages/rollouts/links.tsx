import { mayBrowse, type User } from "../../api/session";
import { href } from "../../lib/router";
import { minionPage } from "../masters/choice";
import type { Member } from "./members";

/** Where a minion's return is: in its failed check, or else in the job of its batch. */
export function pageOf(user: User, { minion, master, outcome, jid, check }: Member) {
  const job = (outcome === "check_failed" ? check?.jid : null) ?? jid;
  if (job) return href(["jobs", job], { minion, master });
  return mayBrowse(user) ? minionPage(minion, [master]) : undefined;
}

export function RolloutLink({ id }: { id: string }) {
  return (
    <a href={href(["rollouts", id])}>
      <code>{id}</code>
    </a>
  );
}
