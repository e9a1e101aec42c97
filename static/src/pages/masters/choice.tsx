/** Choosing masters. Where there is only one, these draw nothing and add nothing to a request. */

import { useUser } from "../../api/session";
import type { JobKind, JobRequest, JobSummary } from "../../api/types";
import { href, setQuery, usePlace } from "../../lib/router";
import { plural } from "../../lib/text";
import { Checkboxes, SelectField } from "../../ui/Fields";

/** A list's `masters`: those in the address, or else all. */
export function useMasterFilter(): { masters?: string[] } {
  const chosen = usePlace().query.get("masters");
  return useUser().masters.length > 0 ? { masters: [chosen ?? "all"] } : {};
}

/** The address's choice of masters, for a link that is to keep it. */
export const useMasterQuery = () => ({ masters: usePlace().query.get("masters") });

/** The page of the minion that these masters know by this id. */
export const minionPage = (id: string, masters?: readonly (string | null)[] | null): string =>
  href(["minions", id], { masters: masters?.join(",") });

/** Where a job ran, for one that repeats it. */
export const mastersOf = ({ masters, master }: JobSummary): string[] =>
  masters?.map((part) => part.master) ?? [master ?? []].flat();

export function MasterFilter() {
  const { masters: names } = useUser();
  const chosen = useMasterFilter().masters?.[0];
  if (chosen === undefined) return null;
  // A link may name several, or one that has since been forgotten.
  const options = [...new Set([...names, chosen])].filter((name) => name !== "all");
  return (
    <SelectField
      label="Master"
      value={chosen}
      options={[["all", "All masters"], ...options.map((name) => [name, name] as const)]}
      onChange={(to) => setQuery({ masters: to === "all" ? null : to })}
    />
  );
}

/**
 * A call's `masters`: all unless some are wished for, and one for a runner or wheel call. They are
 * always named, since behind a load balancer each request may reach another master's gateway.
 */
export function chosenMasters(
  among: string[],
  wished: string[] | undefined,
  kind: JobKind,
): string[] | undefined {
  if (among.length < 2) return undefined;
  const chosen = among.filter((name) => wished?.includes(name) ?? true);
  if (kind === "minion") return chosen;
  return wished && chosen.length === 1 ? chosen : [];
}

interface MasterFieldProps {
  among: string[];
  kind: JobKind;
  /** From `chosenMasters`. */
  chosen?: string[];
  /** Replaces the hint that says where a job goes. */
  hint?: string;
  onChange: (chosen: string[]) => void;
}

/** Ends a question's title and button, so that nobody sends a job to several masters unawares. */
export function throughMasters(masters: JobRequest["masters"]): string {
  const count = [masters ?? []].flat().length;
  return count > 1 ? ` through ${plural(count, "master")}` : "";
}

export function MasterField({ among, kind, chosen, hint, onChange }: MasterFieldProps) {
  if (!chosen) return null;
  const options = among.map((name) => [name, name] as const);
  if (kind === "minion") {
    const reach =
      chosen.length === among.length
        ? `The job goes to all ${among.length} masters. Untick any that should not get it.`
        : `The job goes to ${chosen.length} of the ${among.length} masters.`;
    return (
      <Checkboxes
        label="Masters"
        hint={hint ?? reach}
        options={options}
        chosen={chosen}
        problem={chosen.length === 0 ? "Choose at least one master." : undefined}
        onChange={onChange}
      />
    );
  }
  return (
    <SelectField
      label="Master"
      hint={`A ${kind} call runs on one master.`}
      value={chosen[0] ?? ""}
      options={chosen.length > 0 ? options : [["", "Choose…"], ...options]}
      onChange={(name) => onChange([name])}
    />
  );
}
