import { expect, test } from "vitest";
import { globFits, idsTarget } from "./targets";

test("plain ids are a list", () => {
  expect(idsTarget(["web1", "db1.example"])).toEqual({
    target: "web1, db1.example",
    targetType: "list",
  });
});

test("an id with a comma or a space reaches no other minion", () => {
  const ids = ["web1,db1", "web1 (old)", "a.b"];
  const { target, targetType } = idsTarget(ids);
  const others = ["web1", "db1", "web1 old", "axb", "a.bc"];
  expect(targetType).toBe("pcre");
  expect([...ids, ...others].filter((id) => new RegExp(`^${target}`).test(id))).toEqual(ids);
});

test.each([
  ["salt/job/*/ret/*", "salt/job/1/ret/a.b", true],
  ["web[!1-3]", "web4", true],
  ["web[1-3]", "web4", false],
  ["a.b", "axb", false],
  ["a[", "a[", true],
  ["[z-a]", "a", false],
])("that %s fits %s is %s", (glob, text, fits) => {
  expect(globFits(glob, text)).toBe(fits);
});
