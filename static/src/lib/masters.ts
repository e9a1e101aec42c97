import type { JobSummary, Preview } from "../api/types";

export const isOnSeveralMasters = (job?: JobSummary): boolean => (job?.masters?.length ?? 0) > 1;

/** A minion in a job or rollout. On several masters, two hosts may share an id. */
export interface Located {
  minion: string;
  master?: string | null;
}

export const minionKey = ({ minion, master }: Located): string =>
  JSON.stringify([minion, master ?? null]);

export const fullName = ({ minion, master }: Located): string =>
  master ? `${minion} on ${master}` : minion;

/** The ids that stand for more than one of these. */
export function sharedIds(minions: readonly Located[]): Set<string> {
  const [seen, shared] = [new Set<string>(), new Set<string>()];
  for (const { minion } of minions) (seen.has(minion) ? shared : seen).add(minion);
  return shared;
}

/** The ids that more than one master's preview lists, as certain or as undecided. */
export function idsOnSeveralMasters(
  parts: readonly Pick<Preview, "minions" | "undecided">[],
): Set<string> {
  const ids = parts.flatMap(({ minions, undecided }) => [...minions, ...undecided]);
  return sharedIds(ids.map((minion) => ({ minion })));
}
