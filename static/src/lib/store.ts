import { useLayoutEffect, useState } from "preact/hooks";

/** A value that lives outside components, and renders those that use it. */
export class Store<T> {
  #listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    if (Object.is(value, this.value)) return;
    this.value = value;
    for (const listener of [...this.#listeners]) listener(value);
  }

  subscribe(listener: (value: T) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useStore<T>(store: Store<T>): T {
  const [, render] = useState(store.value);
  useLayoutEffect(() => {
    render(store.value);
    return store.subscribe(render);
  }, [store]);
  return store.value;
}
