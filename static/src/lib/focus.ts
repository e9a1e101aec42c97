/**
 * When the focused control is removed or disabled, the browser drops the focus to the body, and a
 * keyboard has to start from the top. This hands it to the card, dialog or page around the control.
 */
export function keepFocus(root: Element): void {
  let path: Element[] = [];
  root.addEventListener("focusin", (event) => {
    path = event.composedPath().filter((target) => target instanceof Element);
  });
  const rescue = () => {
    const [control, ...around] = path;
    if (!control || (control.isConnected && !control.matches(":disabled"))) return;
    if (document.activeElement !== document.body && document.activeElement !== control) return;
    const heir = around.find((one) => one.isConnected && one.matches(".card, dialog, main"));
    if (!(heir instanceof HTMLElement)) return;
    heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  };
  new MutationObserver(rescue).observe(root, {
    childList: true,
    subtree: true,
    attributeFilter: ["disabled"],
  });
}
