import { expect, test } from "vitest";
import { formatArguments, showArguments } from "./arguments";

// That the gateway reads these lines back is tested in a browser.
test.each([
  ["nginx", "nginx", "nginx"],
  ["ls -l | wc", "'ls -l | wc'", '"ls -l | wc"'],
  ["it's", `'it'\\''s'`, `"it's"`],
  ["1", `'"1"'`, '"1"'],
  [1, "1", "1"],
  [1e21, "1.0e+21", "1e+21"],
  ["No", `'"No"'`, '"No"'],
  ["", `'""'`, '""'],
  ["a=b", `'"a=b"'`, '"a=b"'],
  ["one\ntwo", `'"one\\ntwo"'`, '"one\\ntwo"'],
  ["a # b", `'"a \\u0023 b"'`, '"a # b"'],
  [{ a: [null, true] }, `'{"a": [null, true]}'`, '{"a":[null,true]}'],
])("%j is typed as %s, and shown as %s", (value, typed, shown) => {
  const given = { args: [value], kwargs: { name: value } };
  expect(formatArguments(given)).toBe(`${typed} name=${typed}`);
  expect(showArguments(given)).toBe(`${shown} name=${shown}`);
});
