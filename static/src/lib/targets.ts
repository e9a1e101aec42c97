/** Builds Salt targets from what the fleet's filters hold. */

/** A glob that fits this text. A compound target has no way to hold a space, so `?` stands for one. */
export const literalGlob = (text: string): string =>
  text.replace(/[*?[]/g, "[$&]").replace(/\s/g, "?");

/**
 * A compound target for a search such as `web os_family:Debian`, whose words must all fit: a part of
 * an id, a glob of ids, or `grain:glob`. `grains` are matched exactly.
 */
export function searchTarget(search: string, grains: Record<string, string | null>): string {
  const words = search
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => {
      if (/^[A-Z]@/.test(word)) return word;
      if (word.includes(":")) return `G@${word}${word.endsWith(":") ? "*" : ""}`;
      return /[*?[]/.test(word) ? word : `*${word}*`;
    });
  const exact = Object.entries(grains).flatMap(([name, value]) =>
    value ? `G@${name}:${literalGlob(value)}` : [],
  );
  return [...words, ...exact].join(" and ");
}

/** A target for exactly these ids, as the form takes it. Its list would split one at a comma or space. */
export function idsTarget(ids: string[]): { target: string; targetType: "list" | "pcre" } {
  if (!ids.some((id) => /[\s,]/.test(id))) return { target: ids.join(", "), targetType: "list" };
  const literal = (id: string) => id.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return { target: `(?:${ids.map(literal).join("|")})$`, targetType: "pcre" };
}
