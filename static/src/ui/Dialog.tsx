import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../api/queries";
import { beginAction } from "../lib/news";
import { Icon } from "./Icon";
import { Failure } from "./Page";

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}

/** Modal: the browser keeps the focus inside, and gives it back afterwards. */
export function Dialog({
  title,
  onClose,
  isWide,
  isHeld,
  children,
}: DialogProps & { isWide?: boolean; isHeld?: boolean }) {
  const ref = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    beginAction();
    dialog?.showModal();
    dialog?.querySelector<HTMLElement>(".field :is(input, textarea)")?.focus();
    return () => dialog?.close();
  }, []);
  return (
    <dialog
      ref={ref}
      class={isWide ? "wide" : undefined}
      aria-labelledby={titleId}
      onCancel={(event) => isHeld && event.preventDefault()}
      onClose={onClose}
    >
      <div class="card-head">
        <h2 id={titleId}>{title}</h2>
        <button class="button plain" aria-label="Close" disabled={isHeld} onClick={onClose}>
          <Icon name="close" />
        </button>
      </div>
      {children}
    </dialog>
  );
}

interface ConfirmProps extends DialogProps {
  /** The words on the button that goes ahead. */
  verb: string;
  isDanger?: boolean;
  isBlocked?: boolean;
  action: () => Promise<unknown>;
}

/**
 * Asks first. It closes once the action has succeeded, and shows the cause if it fails. Meanwhile
 * it cannot be left, since that would look like taking the action back.
 */
export function Confirm({
  title,
  verb,
  isDanger,
  isBlocked,
  action,
  onClose,
  children,
}: ConfirmProps) {
  const { run, isBusy, error } = useAction();
  const submit = (event: Event) => {
    event.preventDefault();
    if (!isBlocked) run(() => action().then(onClose));
  };
  return (
    <Dialog title={title} isHeld={isBusy} onClose={onClose}>
      <form onSubmit={submit}>
        <div class="card-body stack">
          {children}
          <Failure error={error} />
        </div>
        <div class="dialog-foot">
          <button type="button" class="button" disabled={isBusy} onClick={onClose}>
            Back
          </button>
          <button
            class={`button ${isDanger ? "danger" : "primary"}`}
            disabled={isBusy || isBlocked}
          >
            {isBusy && <Icon name="spinner" />}
            {verb}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
