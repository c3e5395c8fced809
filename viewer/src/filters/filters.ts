/** Which runs a page is about. Filters live in the address, under the HTTP API's names. */

import { useMemo, useState } from "react";
import type { Figures } from "../data/answers";
import { navigate, type Pairs, type Query, useRoute, withQuery } from "../router";

export interface Kind {
  label: string;
  /** What is typed. A flag takes nothing. */
  input: "text" | "number" | "datetime-local" | "choice" | "flag";
  hint?: string;
}

/** Those that are shown as chips. */
export const KINDS = new Map<string, Kind>([
  ["status", { label: "Status", input: "choice" }],
  ["finding", { label: "Finding", input: "choice" }],
  ["node", { label: "Node", input: "text", hint: "name, or outer/inner" }],
  ["model", { label: "Model", input: "text" }],
  ["tool", { label: "Tool", input: "text" }],
  ["retriever", { label: "Retriever", input: "text" }],
  [
    "failed",
    {
      label: "Failed",
      input: "flag",
      hint: "The node, model, tool or retriever that is named failed. With none named, the run did.",
    },
  ],
  ["edge", { label: "Edge", input: "text", hint: "source->target" }],
  ["session", { label: "Session", input: "text" }],
  ["metadata", { label: "Metadata", input: "text", hint: "key=value" }],
  ["tag", { label: "Tag", input: "text" }],
  ["since", { label: "From", input: "datetime-local" }],
  ["until", { label: "Before", input: "datetime-local" }],
  ["min_duration_ms", { label: "Latency ≥", input: "number", hint: "milliseconds" }],
  ["max_duration_ms", { label: "Latency ≤", input: "number", hint: "milliseconds" }],
  ["min_cost_usd", { label: "Cost ≥", input: "number", hint: "dollars" }],
  ["max_cost_usd", { label: "Cost ≤", input: "number", hint: "dollars" }],
  [
    "unpriced",
    {
      label: "Has unpriced calls",
      input: "flag",
      hint: "Runs with a model call of no known price.",
    },
  ],
  ["error", { label: "Error", input: "text", hint: "the id of a group" }],
  ["recording", { label: "Recording", input: "text" }],
]);
const FACETS = ["search", "agent", "environment"];
export const SPAN_KINDS = ["node", "model", "tool", "retriever"];

const isFilter = ([name, value]: Pairs[number]) =>
  Boolean(value) && (KINDS.has(name) || FACETS.includes(name));

export function useFilters(): Pairs {
  const { pairs } = useRoute();
  return useMemo(() => pairs.filter(isFilter), [pairs]);
}

/** The address of one run has no filters, so those of the page before it are remembered. */
export function useKeptFilters(inAddress: boolean): Pairs {
  const filters = useFilters();
  const [kept, keep] = useState<Pairs>([]);
  if (inAddress && kept !== filters) keep(filters);
  return inAddress ? filters : kept;
}

/** Other filters mean other runs, so the place in a list is forgotten. */
export function useFiltering() {
  const { path, pairs } = useRoute();
  const go = (changes: Query, kept: Pairs, replace = false) =>
    navigate(withQuery(path, { ...changes, offset: undefined }, kept), replace);
  return {
    set: (changes: Query, replace = false) => go(changes, pairs, replace),
    /** Metadata can be given once for each key. */
    add(name: string, value: string) {
      const key = name === "metadata" ? value.slice(0, value.indexOf("=") + 1) : "";
      go({}, [
        ...pairs.filter((pair) => !(pair[0] === name && pair[1].startsWith(key))),
        [name, value],
      ]);
    },
    remove: (name: string, value: string) =>
      go(
        {},
        pairs.filter((pair) => pair[0] !== name || pair[1] !== value),
      ),
    clear: () =>
      go(
        {},
        pairs.filter((pair) => !isFilter(pair)),
      ),
  };
}

/**
 * The addresses of the runs behind the figures of a group, which `group` chooses.
 *
 * `failed` speaks of every span that is named, and of the run only if none is. Where it would
 * change its meaning, a filter is left out: the list then has more runs, and its chips say so.
 */
export function runsBehind(filters: Pairs, group: Query = {}) {
  const named = SPAN_KINDS.filter((kind) => filters.some(([name]) => name === kind));
  const own = SPAN_KINDS.find((kind) => group[kind]);
  const base = own && !named.includes(own) ? { failed: undefined, ...group } : group;
  const path = (more: Query) => withQuery("/", { ...base, ...more }, filters);
  return {
    all: path({}),
    unpriced: path({ unpriced: "true" }),
    withStatus: (status: string) => path({ status }),
    /** No filter looks at how long a span took. */
    slowerThan: (ms: number | undefined) =>
      path(own || ms === undefined ? {} : { min_duration_ms: String(ms) }),
    failed({ errors, crashes }: Figures) {
      if (!own && !(errors && crashes)) return path({ status: crashes ? "crashed" : "error" });
      const others = named.filter((kind) => kind !== own).map((kind) => [kind, undefined]);
      return path({ ...Object.fromEntries(others), failed: "true" });
    },
  };
}

export type Behind = ReturnType<typeof runsBehind>;
