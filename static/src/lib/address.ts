/** Where the console is, such as `/salt/ui`. The script lies one folder below it. */
export const CONSOLE_PATH = new URL(import.meta.url).pathname.replace(
  /\/(assets|src\/lib)\/[^/]*$/,
  "",
);

/** The gateway's `root_prefix`. */
export const ROOT_PATH = CONSOLE_PATH.replace(/\/ui$/, "");

export type Query = Record<string, string | number | boolean | string[] | null | undefined>;

/** A list repeats its name, and an empty value is left out. */
export function queryString(query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    for (const one of [value ?? ""].flat()) {
      if (one !== "") parameters.append(name, String(one));
    }
  }
  const text = parameters.toString();
  return text && `?${text}`;
}
