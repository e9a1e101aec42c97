/** The console's pages, and who is offered each. */

import type { ComponentChildren } from "preact";
import { mayBrowse, mayRun, type User } from "./api/session";
import { href } from "./lib/router";
import { ApiKeys } from "./pages/apiKeys/ApiKeys";
import { Audit } from "./pages/Audit";
import { Events } from "./pages/events/Events";
import { Fleet } from "./pages/Fleet";
import { History } from "./pages/history/History";
import { Home, HomeOfTasks } from "./pages/Home";
import { JobPage } from "./pages/job/JobPage";
import { Keys } from "./pages/keys/Keys";
import { Masters } from "./pages/masters/Masters";
import { Minion } from "./pages/Minion";
import { RolloutPage } from "./pages/rollouts/RolloutPage";
import { Rollouts } from "./pages/rollouts/Rollouts";
import { Run } from "./pages/run/Run";
import { StatePage } from "./pages/status/StatePage";
import { StatusPage } from "./pages/status/StatusPage";
import { TaskPage } from "./pages/tasks/TaskPage";
import { Tasks } from "./pages/tasks/Tasks";
import type { IconName } from "./ui/Icon";
import { Empty, Page } from "./ui/Page";

interface Section {
  path: string;
  name: string;
  icon: IconName;
  isFor?: (user: User) => boolean;
  /** Of those whom it is for. The others come to it by links. */
  isInMenu?: (user: User) => boolean;
  list: () => ComponentChildren;
  item?: (id: string) => ComponentChildren;
}

const SECTIONS: Section[] = [
  {
    path: "status",
    name: "Status",
    icon: "status",
    isFor: mayBrowse,
    list: () => <StatusPage />,
    item: (key) => <StatePage stateKey={key} />,
  },
  {
    path: "minions",
    name: "Fleet",
    icon: "fleet",
    isFor: mayBrowse,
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
  {
    path: "masters",
    name: "Masters",
    icon: "masters",
    isFor: (user) => mayBrowse(user) && user.masters.length > 0,
    list: () => <Masters />,
  },
  {
    path: "tasks",
    name: "Tasks",
    icon: "task",
    isFor: ({ may }) => may.run_tasks,
    list: () => <Tasks />,
    item: (name) => <TaskPage name={name} />,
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
    isFor: ({ may }) => may.start_rollouts || may.list_all_rollouts || may.run_tasks,
    // A task's page lists its rollouts.
    isInMenu: mayBrowse,
    list: () => <Rollouts />,
    item: (id) => <RolloutPage id={id} />,
  },
  { path: "events", name: "Events", icon: "events", isFor: mayBrowse, list: () => <Events /> },
  {
    path: "api-keys",
    name: "API keys",
    icon: "code",
    // A key outlives the login, so it needs rules that the gateway can read.
    isFor: (user) => mayBrowse(user) && user.rules !== null,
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

const sectionsFor = (user: User): Section[] =>
  SECTIONS.filter(({ isFor }) => isFor?.(user) ?? true);

export const menuFor = (user: User): Section[] =>
  sectionsFor(user).filter(({ isInMenu }) => isInMenu?.(user) ?? true);

export function pageAt([first, id, ...rest]: string[], user: User): ComponentChildren {
  if (first === undefined) return mayBrowse(user) ? <Home /> : <HomeOfTasks />;
  const section = sectionsFor(user).find(({ path }) => path === first);
  const page = id === undefined ? section?.list() : section?.item?.(id);
  if (page && !rest.length) return page;
  return (
    <Page title="No such page">
      <div class="card">
        <Empty icon="question" title="This page does not exist, or is not yours to see">
          {mayBrowse(user) ? (
            <a href={href(["minions"])}>Go to the fleet</a>
          ) : (
            <a href={href(["tasks"])}>Go to your tasks</a>
          )}
        </Empty>
      </div>
    </Page>
  );
}
