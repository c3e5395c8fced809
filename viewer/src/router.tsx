/** The address is the state. A page opened from disk keeps it after the `#`. */

import { type ComponentProps, type MouseEvent, useMemo, useSyncExternalStore } from "react";
import { embedded } from "./data/embedded";

export type Query = Record<string, string | undefined>;
/** A query in which a name can come several times. */
export type Pairs = [name: string, value: string][];

const SETTLE_MS = 120;
const listeners = new Set<() => void>();
let current = read();
let unwritten: number | undefined;
let writtenAt = -SETTLE_MS;

function read(): string {
  if (!embedded) return location.pathname + location.search;
  return location.hash.slice(1) || `/runs/${embedded.run}`;
}

function write(method: "pushState" | "replaceState") {
  clearTimeout(unwritten);
  unwritten = undefined;
  writtenAt = performance.now();
  // In a notebook the page is a frame with no address, and the history is the notebook's.
  if (location.protocol === "about:") return;
  history[method](null, "", embedded ? `#${current}` : current);
}

function tell() {
  for (const listener of listeners) listener();
}

addEventListener("popstate", () => {
  clearTimeout(unwritten);
  unwritten = undefined;
  current = read();
  tell();
});

export function navigate(to: string, replace = false) {
  if (to === current) return;
  if (!replace && unwritten) write("replaceState");
  current = to;
  // Browsers refuse a flood of history changes, which scrubbing would be.
  if (!replace) write("pushState");
  else if (performance.now() - writtenAt > SETTLE_MS) write("replaceState");
  else unwritten ??= window.setTimeout(() => write("replaceState"), SETTLE_MS);
  tell();
}

function parse(address: string): { path: string; query: Query; pairs: Pairs } {
  const [path = "/", ...search] = address.split("?");
  const pairs = [...new URLSearchParams(search.join("?"))];
  return { path, query: Object.fromEntries(pairs), pairs };
}

/** `query` takes the place of what `kept` has under the same names. */
export function withQuery(path: string, query: Query, kept: Pairs = []): string {
  const given = [
    ...kept.filter(([name]) => !Object.hasOwn(query, name)),
    ...Object.entries(query),
  ].filter((pair): pair is [string, string] => Boolean(pair[1]));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export function updateQuery(changes: Query, replace = false) {
  const { path, pairs } = parse(current);
  navigate(withQuery(path, changes, pairs), replace);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function useRoute() {
  const address = useSyncExternalStore(subscribe, () => current);
  return useMemo(() => parse(address), [address]);
}

export const runPath = (id: string, span?: string) =>
  withQuery(`/runs/${encodeURIComponent(id)}`, { span });

export const diffPath = (a: string, b: string) => withQuery("/diff", { a, b });

export const sessionPath = (id: string) => `/sessions/${encodeURIComponent(id)}`;

export function Link({ to, ...rest }: { to: string } & ComponentProps<"a">) {
  function follow(event: MouseEvent) {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  }
  return <a href={to} onClick={follow} {...rest} />;
}
