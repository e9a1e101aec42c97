import { expect, test } from "vitest";
import { idsTarget, searchTarget } from "./targets";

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

test("every word of a search must fit", () => {
  expect(searchTarget("web role:db*", { os: "Arch [ARM]", kernel: null })).toBe(
    "*web* and G@role:db* and G@os:Arch?[[]ARM]",
  );
});
