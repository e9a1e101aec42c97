import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { isReachable } from "./api/client";
import { checkSession, login, UserContext } from "./api/session";
import { useInterval } from "./lib/hooks";
import { usePlace } from "./lib/router";
import { useStore } from "./lib/store";
import { Login } from "./pages/Login";
import { pageAt } from "./sections";
import { Shell } from "./Shell";
import { Failure, Loading, Notice } from "./ui/Page";

export function App() {
  const current = useStore(login);
  const { path } = usePlace();
  const isOut = current.state === "out";
  useInterval(() => isOut || checkSession(), useStore(isReachable) ? 60_000 : 2000);

  if (isOut) return <Login hasExpired={current.hasExpired} />;
  if (current.state === "unknown") {
    return (
      <main class="gate">
        {current.error ? <Failure error={current.error} retry={checkSession} /> : <Loading />}
      </main>
    );
  }
  const { user } = current;
  return (
    <UserContext.Provider key={`${user.eauth}:${user.user}`} value={user}>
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
