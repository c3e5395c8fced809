/** Asks the server, or the exported page, for what is to be drawn. */

import { useEffect, useRef, useState } from "react";
import { withQuery } from "../router";
import { embedded } from "./embedded";
import { parseJson } from "./json";
import { onChange } from "./live";
import type { Parts } from "./types";

export interface Loaded<T> {
  /** While another address loads, this is still the last one's, so that nothing flickers. */
  data?: T;
  error?: string;
  url?: string;
  revision?: string;
  /** Whether what is held is that of an earlier address. */
  stale?: boolean;
}

/** The least time between two loads that the store's changes cause. */
const RESTS_MS = new Map<unknown, number>([
  ["live", 0],
  ["list", 250],
  ["panel", 3000],
]);
/** A slow answer earns the server a rest this many times as long. */
const REST_PER_WORK = 4;

export const NO_ANSWER = "The viewer's server did not answer. Is graphtape view still running?";

export async function problemOf(response: Response): Promise<string> {
  if (response.headers.get("Content-Type")?.includes("json")) return (await response.json()).error;
  return "The viewer's server failed. Its terminal has the traceback.";
}

/** Undefined means that what is shown still holds. */
async function load<T>(url: string, shown: Loaded<T>): Promise<Loaded<T> | undefined> {
  const isShown = shown.url === url && shown.data !== undefined;
  try {
    const response = await fetch(
      isShown && shown.revision ? `${url}?known=${shown.revision}` : url,
    );
    if (response.status === 204) return undefined;
    if (!response.ok) return { url, error: await problemOf(response) };
    const body = parseJson<T>(await response.text());
    const revision = url.includes("?") ? null : response.headers.get("Graphtape-Revision");
    return { url, data: body, revision: revision ?? undefined };
  } catch {
    return isShown ? undefined : { url, error: NO_ANSWER };
  }
}

/**
 * Loads again when `version` changes or, given a name in `RESTS_MS`, when the store does. One
 * request is under way at a time, and the next is for whatever is wanted by then.
 */
export function useJson<T>(url: string | undefined, version: unknown): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  const queue = useRef({ url, shown: loaded, busy: false, again: false, restUntil: 0 }).current;

  useEffect(() => {
    const rest = RESTS_MS.get(version);
    let timer: number | undefined;

    async function refresh() {
      queue.again = true;
      if (queue.busy) return;
      queue.busy = true;
      while (queue.again && queue.url) {
        queue.again = false;
        const began = performance.now();
        queue.shown = (await load(queue.url, queue.shown)) ?? queue.shown;
        const now = performance.now();
        queue.restUntil = now + Math.max(rest ?? 0, REST_PER_WORK * (now - began));
        setLoaded(queue.shown);
      }
      queue.busy = false;
    }

    function refreshWhenRested() {
      clearTimeout(timer);
      const left = queue.busy ? rest : queue.restUntil - performance.now();
      if (rest && left && left > 0) timer = window.setTimeout(refreshWhenRested, left);
      else refresh();
    }

    queue.url = url;
    refresh();
    if (rest === undefined) return;
    const stopListening = onChange(refreshWhenRested);
    return () => {
      stopListening();
      clearTimeout(timer);
    };
  }, [url, version, queue]);

  return url ? { ...loaded, stale: loaded.url !== url } : {};
}

interface Address {
  id?: string;
  key?: string;
}

/** One part of a run. With no address, nothing is loaded yet. */
export function useRunPart<Name extends keyof Parts>(
  run: string,
  name: Name,
  address: Address | undefined,
  version: unknown,
): Loaded<Parts[Name]> {
  const url =
    address && withQuery(`/api/viewer/runs/${encodeURIComponent(run)}/${name}`, { ...address });
  const loaded = useJson<Parts[Name]>(embedded ? undefined : url, version);
  if (!embedded || !address) return loaded;
  return { data: embedded.part(name, address.id ?? "", address.key ?? "") as Parts[Name] };
}
