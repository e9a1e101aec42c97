import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, API_PATH, type ApiError } from "../api/client";
import { useAction, useQuery } from "../api/queries";
import { loadSession } from "../api/session";
import type { LoginMethods } from "../api/types";
import logo from "../icon.svg";
import { rememberPage, returnFromSignOn } from "../lib/signOn";
import { sentence } from "../lib/text";
import { Field, SelectField, VERBATIM } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Await, Failure, Loading, Notice, Prose, useTitle } from "../ui/Page";

/** The code comes from the address, which anyone can write, so only our own words are shown. */
const SIGN_ON_ERRORS = new Map([
  ["unauthenticated", "The sign-on was refused, or took too long. The gateway's log says why."],
  ["forbidden", "This account may not log in here."],
  ["issuer_unavailable", "The gateway cannot reach the identity provider."],
]);

let signOnError = returnFromSignOn();

function Gate({ title, children }: { title: string; children: ComponentChildren }) {
  useTitle(title);
  return (
    <main class="gate">
      <h1 class="brand">
        <img src={logo} alt="" width={32} height={32} />
        saltgate
      </h1>
      <div class="card card-body stack">{children}</div>
    </main>
  );
}

export function Login({ hasExpired }: { hasExpired: boolean }) {
  const methods = useQuery("methods", (signal) => api.get("/login-methods", { signal }), 60_000);
  useEffect(() => () => void (signOnError = null), []);
  return (
    <Gate title="Log in">
      {hasExpired && <Notice tone="warn">Your session has ended. Log in to go on.</Notice>}
      {signOnError !== null && (
        <Notice tone="bad">{SIGN_ON_ERRORS.get(signOnError) ?? "The sign-on failed."}</Notice>
      )}
      <Await query={methods}>{(found) => <Methods {...found} />}</Await>
    </Gate>
  );
}

/** It offers no login, since the logout that is still being tried would end that one too. */
export function Leaving({ error }: { error?: ApiError }) {
  return (
    <Gate title="Logging out">
      {error ? (
        <>
          <Notice tone="warn">
            You are not logged out yet. <Prose text={sentence(error.message)} />
          </Notice>
          <p>
            The console shows nothing more of your session, and keeps trying to end it. If you must
            leave this computer first, delete this site's cookies.
          </p>
        </>
      ) : (
        <Loading />
      )}
    </Gate>
  );
}

function Methods({ eauth, oidc }: LoginMethods) {
  return (
    <div class="stack">
      {oidc.map(({ name, label }) => (
        <a
          key={name}
          class={eauth.length > 0 ? "button" : "button primary"}
          href={`${API_PATH}/oidc/${encodeURIComponent(name)}/login`}
          onClick={rememberPage}
        >
          Log in with {label}
        </a>
      ))}
      {oidc.length > 0 && eauth.length > 0 && <p class="or muted">or</p>}
      {eauth.length > 0 && <PasswordForm backEnds={eauth} />}
      {oidc.length + eauth.length === 0 && (
        <Notice tone="warn">
          Nobody can log in yet: the master's <code>external_auth</code> names no back end.
        </Notice>
      )}
    </div>
  );
}

function PasswordForm({ backEnds }: { backEnds: string[] }) {
  const { run, isBusy, error } = useAction();
  const [eauth, setEauth] = useState(backEnds[0] ?? "");
  const userField = useRef<HTMLInputElement>(null);
  // `autofocus` works only once in a tab, and a session can end many times. `useEffect` runs a
  // frame late, and would take the focus from a password that is being entered.
  useLayoutEffect(() => userField.current?.focus(), []);
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const text = (name: string) => (form.get(name) as string | null) ?? "";
    run(async () => {
      await api.post("/session", {
        body: { username: text("username"), password: text("password"), eauth },
      });
      await loadSession();
    });
  };
  return (
    <form class="stack" onSubmit={submit}>
      <Field label="User">
        {(attributes) => (
          <input
            {...attributes}
            {...VERBATIM}
            ref={userField}
            name="username"
            autocomplete="username"
            required
          />
        )}
      </Field>
      <Field label="Password">
        {(attributes) => (
          <input
            {...attributes}
            name="password"
            type="password"
            autocomplete="current-password"
            required
          />
        )}
      </Field>
      {backEnds.length > 1 && (
        <SelectField
          label="Checked by"
          value={eauth}
          options={backEnds.map((name) => [name, name] as const)}
          onChange={setEauth}
        />
      )}
      <Failure error={error} />
      <button class="button primary" disabled={isBusy}>
        {isBusy && <Icon name="spinner" />}
        Log in
      </button>
    </form>
  );
}
