import { expect, test } from "vitest";
import { oneLine, outline } from "./text";

test.each([
  [1, "1"],
  ["1", '"1"'],
  ["1.0e+3", '"1.0e+3"'],
  ["true", '"true"'],
  ["[]", '"[]"'],
  [" a", '" a"'],
  ['"a"', '"\\"a\\""'],
  ["1.2.3", "1.2.3"],
  ["up 3 days", "up 3 days"],
])("the value %j is shown as %s", (value, shown) => {
  expect(outline({ a: value }, 100).text).toBe(`a: ${shown}`);
  expect(oneLine(value)).toBe(shown);
});

test("a line break shows in a single line", () => {
  expect(oneLine("a\nb")).toBe("a ↵ b");
});
