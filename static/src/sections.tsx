/** The console's pages, and who is offered each. */

import type { ComponentChildren } from "preact";
import { mayRun, type User } from "./api/session";
import { href } from "./lib/router";
import { ApiKeys } from "./pages/apiKeys/ApiKeys";
import { Audit } from "./pages/Audit";
import { Events } from "./pages/events/Events";
import { Fleet } from "./pages/Fleet";
import { History } from "./pages/history/History";
import { Home } from "./pages/Home";
import { JobPage } from "./pages/job/JobPage";
import { Keys } from "./pages/keys/Keys";
import { Minion } from "./pages/Minion";
import { RolloutPage } from "./pages/Rollout";
import { Rollouts } from "./pages/Rollouts";
import { Run } from "./pages/run/Run";
import { StatePage } from "./pages/status/StatePage";
import { StatusPage } from "./pages/status/StatusPage";
import type { IconName } from "./ui/Icon";
import { Empty, Page } from "./ui/Page";

interface Section {
  path: string;
  name: string;
  icon: IconName;
  isFor?: (user: User) => boolean;
  list: () => ComponentChildren;
  item?: (id: string) => ComponentChildren;
}

const SECTIONS: Section[] = [
  {
    path: "status",
    name: "Status",
    icon: "status",
    list: () => <StatusPage />,
    item: (key) => <StatePage stateKey={key} />,
  },
  {
    path: "minions",
    name: "Fleet",
    icon: "fleet",
    list: () => <Fleet />,
    item: (id) => <Minion id={id} />,
  },
  {
    path: "keys",
    name: "Minion keys",
    icon: "key",
    isFor: ({ may }) => may.list_keys,
    list: () => <Keys />,
  },
  { path: "run", name: "Run", icon: "play", isFor: mayRun, list: () => <Run /> },
  {
    path: "jobs",
    name: "History",
    icon: "clock",
    list: () => <History />,
    item: (jid) => <JobPage jid={jid} />,
  },
  {
    path: "rollouts",
    name: "Rollouts",
    icon: "rollout",
    isFor: ({ may }) => may.start_rollouts || may.list_all_rollouts,
    list: () => <Rollouts />,
    item: (id) => <RolloutPage id={id} />,
  },
  { path: "events", name: "Events", icon: "events", list: () => <Events /> },
  {
    path: "api-keys",
    name: "API keys",
    icon: "code",
    // A key outlives the login, so it needs rules that the gateway can read.
    isFor: ({ rules }) => rules !== null,
    list: () => <ApiKeys />,
  },
  {
    path: "audit",
    name: "Audit",
    icon: "audit",
    isFor: ({ full_rights }) => full_rights,
    list: () => <Audit />,
  },
];

export const sectionsFor = (user: User): Section[] =>
  SECTIONS.filter(({ isFor }) => isFor?.(user) ?? true);

export function pageAt([first, id, ...rest]: string[], user: User): ComponentChildren {
  if (first === undefined) return <Home />;
  const section = sectionsFor(user).find(({ path }) => path === first);
  const page = id === undefined ? section?.list() : section?.item?.(id);
  if (page && !rest.length) return page;
  return (
    <Page title="No such page">
      <div class="card">
        <Empty icon="question" title="This page does not exist, or is not yours to see">
          <a href={href(["minions"])}>Go to the fleet</a>
        </Empty>
      </div>
    </Page>
  );
}
