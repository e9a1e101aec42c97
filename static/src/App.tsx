import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { isReachable } from "./api/client";
import { checkSession, login, sessionName, UserContext } from "./api/session";
import { useInterval } from "./lib/hooks";
import { usePlace } from "./lib/router";
import { useStore } from "./lib/store";
import { Leaving, Login } from "./pages/Login";
import { pageAt } from "./sections";
import { Shell } from "./Shell";
import { Failure, Loading, Notice } from "./ui/Page";

export function App() {
  const current = useStore(login);
  const { path } = usePlace();
  const isOut = current.state === "out";
  const isSettled = useStore(isReachable) && current.state === "in";
  useInterval(() => isOut || checkSession(), isSettled ? 60_000 : 2000);

  if (isOut) return <Login hasExpired={current.hasExpired} />;
  if (current.state === "leaving") return <Leaving error={current.error} />;
  if (current.state === "unknown") {
    return (
      <main class="gate">
        {current.error ? <Failure error={current.error} retry={checkSession} /> : <Loading />}
      </main>
    );
  }
  const { user } = current;
  return (
    <UserContext.Provider key={sessionName(user)} value={user}>
      <Shell>
        <Guarded key={path.join("/")}>{pageAt(path, user)}</Guarded>
      </Shell>
    </UserContext.Provider>
  );
}

/** A page that cannot be drawn leaves the rest of the console working. */
function Guarded({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary(console.error) as [unknown, unknown];
  if (!error) return children;
  return (
    <Notice tone="bad">
      This page could not be drawn: {error instanceof Error && error.message}
    </Notice>
  );
}
