import { expect, test } from "vitest";
import { idsOnSeveralMasters } from "./masters";

test("an id is shared also where it is undecided", () => {
  const parts = [
    { minions: ["db1", "app1", "web1"], undecided: ["new1"] },
    { minions: ["db1"], undecided: ["app1", "new1", "web2"] },
  ];
  expect([...idsOnSeveralMasters(parts)]).toEqual(["db1", "app1", "new1"]);
});
