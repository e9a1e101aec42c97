/** The frame of a page, and its loading, empty and error states. */

import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { ApiError } from "../api/client";
import type { Loaded } from "../api/queries";
import { href } from "../lib/router";
import { sentence } from "../lib/text";
import { Icon, type IconName } from "./Icon";
import type { Tone } from "./Status";

interface PageProps {
  title: string;
  /** The list that this page is an item of: its name, and its path. */
  parent?: [string, string];
  badge?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · saltgate`;
  }, [title]);
}

export function Page({ title, parent, badge, actions, children }: PageProps) {
  useTitle(title);
  return (
    <>
      <div class="page-head">
        {parent && (
          <a class="parent" href={href([parent[1]])}>
            {parent[0]}
            <Icon name="chevron" />
          </a>
        )}
        <h1>{title}</h1>
        {badge}
        <div class="actions">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function Card({
  title,
  actions,
  children,
}: {
  title: string;
  actions?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(facts).map(
        ([name, value]) =>
          value != null && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

const NOTICE_ICONS = {
  good: "checked",
  bad: "crossed",
  warn: "alert",
  busy: "info",
  quiet: "info",
} as const;

export function Notice({
  tone,
  action,
  children,
}: {
  tone: Tone;
  action?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={NOTICE_ICONS[tone]} />
      <div>{children}</div>
      {action}
    </div>
  );
}

/** The API writes names in backticks, which are shown as code. */
export function Prose({ text }: { text: string }) {
  return <>{text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? <code>{part}</code> : part))}</>;
}

export function Failure({ error, retry }: { error?: ApiError; retry?: () => void }) {
  if (!error) return null;
  const again = retry && error.status !== 403 && error.status !== 404 && (
    <button class="button small" onClick={retry}>
      Try again
    </button>
  );
  return (
    <Notice tone="bad" action={again}>
      <Prose text={sentence(error.message)} />{" "}
      {error.jid && <a href={href(["jobs", error.jid])}>Follow the job</a>}
    </Notice>
  );
}

export function Empty({
  icon,
  title,
  children,
}: {
  icon: IconName;
  title: string;
  children?: ComponentChildren;
}) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
    </div>
  );
}

/** What was loaded before stays in view, under an error or while the next comes. */
export function Await<T>({
  query,
  children,
}: {
  query: Loaded<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error, isStale, reload } = query;
  // A lost connection has its banner above every page.
  const isTold = data !== undefined && error?.code === "unreachable";
  return (
    <div class="await" aria-busy={isStale}>
      {!isTold && <Failure error={error} retry={reload} />}
      {data === undefined ? !error && <Loading /> : children(data)}
    </div>
  );
}
