import { api } from "../api/client";
import { useAction } from "../api/queries";
import { loadSession } from "../api/session";
import logo from "../icon.svg";
import { Field, VERBATIM } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Notice, useTitle } from "../ui/Page";
import { sentence } from "../lib/text";

export function Login({ hasExpired }: { hasExpired: boolean }) {
  useTitle("Log in");
  const { run, isBusy, error } = useAction();
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const text = (name: string) => (form.get(name) as string | null) ?? "";
    run(async () => {
      await api.post("/session", {
        body: { username: text("username"), password: text("password") },
      });
      await loadSession();
    });
  };
  return (
    <main class="gate">
      <h1 class="brand">
        <img src={logo} alt="" width={32} height={32} />
        saltgate
      </h1>
      <div class="card card-body stack">
        {hasExpired && !error && (
          <Notice tone="warn">Your session has ended. Log in to go on.</Notice>
        )}
        <form class="stack" onSubmit={submit}>
          <Field label="User">
            {(attributes) => (
              <input
                {...attributes}
                {...VERBATIM}
                name="username"
                autocomplete="username"
                required
                autofocus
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
          {error && <Notice tone="bad">{sentence(error.message)}</Notice>}
          <button class="button primary" disabled={isBusy}>
            {isBusy && <Icon name="spinner" />}
            Log in
          </button>
        </form>
      </div>
    </main>
  );
}
