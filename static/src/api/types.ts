/** Short names for the types that `npm run types` makes from the OpenAPI document. */

import type { components } from "./schema";

type Schemas = components["schemas"];

export type ApiKey = Schemas["ApiKey"];
export type AuditAction = Schemas["AuditAction"];
export type AuditRecord = Schemas["AuditRecord"];
export type Call = Schemas["Call"];
export type Change = Schemas["Change"];
export type Counts = Schemas["JobSummary"]["counts"];
export type FleetState = Schemas["FleetState"];
export type FleetStateDetail = Schemas["FleetStateDetail"];
export type Job = Schemas["Job"];
export type JobKind = Schemas["JobKind"];
export type JobRequest = Schemas["JobRequest"];
export type JobSummary = Schemas["JobSummary"];
export type Key = Schemas["Key"];
export type KeyState = Schemas["KeyState"];
export type LoginMethods = Schemas["LoginMethods"];
export type MinionResult = Schemas["MinionResult"];
export type MinionStatus = Schemas["MinionStatus"];
export type MinionStatusItem = Schemas["MinionStatusItem"];
export type NewApiKey = Schemas["NewApiKey"];
export type Outcome = Schemas["Outcome"];
export type OutcomeCounts = Schemas["OutcomeCounts"];
export type Permissions = Schemas["Permissions"];
export type Presence = Schemas["Presence"];
export type Preview = Schemas["Preview"];
export type Problem = Schemas["Problem"];
export type Rollout = Schemas["Rollout"];
export type RolloutRequest = Schemas["RolloutRequest"];
export type RolloutState = Schemas["RolloutState"];
export type RuleGrant = Schemas["RuleGrant"];
export type SaltEvent = Schemas["Event"];
export type Session = Schemas["Session"];
export type Source = Schemas["Source"];
export type StateLabel = Schemas["StateLabel"];
export type StateMessage = Schemas["StateMessage"];
export type StateProgress = Schemas["Progress"];
export type StatusCounts = Schemas["StatusCounts"];
export type Step = Schemas["Step"];
export type StepList = Schemas["StepList"];
export type StepState = Schemas["StepState"];
export type TargetType = Schemas["TargetType"];
