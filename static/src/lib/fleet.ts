import type { KeyState } from "../api/types";

export const KEY_STATES: KeyState[] = ["pending", "accepted", "rejected", "denied"];

/** The events after which minions or their keys may have changed. */
export const FLEET_TAGS = ["salt/key", "salt/auth", "salt/minion/*/start", "salt/presence/change"];
