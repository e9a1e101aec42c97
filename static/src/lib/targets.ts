/** Salt's targets and globs. */

export const literalRegex = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** A glob that fits this text. A compound target has no way to hold a space, so `?` stands for one. */
export const literalGlob = (text: string): string =>
  text.replace(/[*?[]/g, "[$&]").replace(/\s/g, "?");

/** Whether the text fits a glob, by the rules of Python's `fnmatch`. */
export function globFits(glob: string, text: string): boolean {
  const source = glob.replace(
    /\[(!?)([^][^\]]*)\]|\*+|[^]/g,
    (part, not?: string, set?: string) => {
      if (set !== undefined) return `[${not ? "^" : ""}${set.replace(/[\\\]^]/g, "\\$&")}]`;
      return part.startsWith("*") ? ".*" : part === "?" ? "." : literalRegex(part);
    },
  );
  try {
    return new RegExp(`^${source}$`, "s").test(text);
  } catch {
    // A range such as `[z-a]` fits nothing.
    return false;
  }
}

/** A target for exactly these ids, as the form takes it. Its list would split one at a comma or space. */
export function idsTarget(ids: string[]): { target: string; targetType: "list" | "pcre" } {
  if (!ids.some((id) => /[\s,]/.test(id))) return { target: ids.join(", "), targetType: "list" };
  return { target: `(?:${ids.map(literalRegex).join("|")})$`, targetType: "pcre" };
}
