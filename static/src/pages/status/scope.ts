import { usePlace } from "../../lib/router";
import { readSearch } from "../../lib/search";
import { useMasterFilter } from "../masters/choice";

/** The search in the address, and the parameters that limit the status to its minions and masters. */
export function useScope() {
  const search = usePlace().query.get("search")?.trim() ?? "";
  const { target } = readSearch(search);
  const matching = target ? { target, target_type: "compound" as const } : {};
  return { search, scope: { ...useMasterFilter(), ...matching } };
}
