/** Sends a query to the server. */

import { useEffect, useState } from "react";
import type { QueryResult } from "../data/answers";
import { parseJson } from "../data/json";
import { NO_ANSWER, problemOf } from "../data/loading";
import { withQuery } from "../router";

export const MOST_ROWS = 1000;

async function answered(url: string, options?: RequestInit): Promise<Response> {
  const response = await fetch(url, options).catch(() => Promise.reject(new Error(NO_ANSWER)));
  if (!response.ok) throw new Error(await problemOf(response));
  return response;
}

interface Outcome {
  result?: QueryResult;
  ms?: number;
  error?: string;
  running?: true;
}

/** Runs again only for another query or `attempt`: a result never changes under the reader. */
export function useQuery(query: string | undefined, attempt: number): Outcome {
  const [outcome, setOutcome] = useState<Outcome>({});
  useEffect(() => {
    void attempt;
    setOutcome(query ? { running: true } : {});
    if (!query) return;
    const stopping = new AbortController();
    const { signal } = stopping;
    const began = performance.now();
    const body = JSON.stringify({ query, limit: MOST_ROWS });
    answered("/api/sql", { method: "POST", body, signal })
      .then((response) => response.text())
      .then((text): Outcome => ({ result: parseJson(text), ms: performance.now() - began }))
      .catch((error: Error) => ({ error: error.message }))
      .then((next) => signal.aborted || setOutcome(next));
    return () => stopping.abort();
  }, [query, attempt]);
  return outcome;
}

/** Fetched first, so that a refusal is shown and not saved. */
export async function downloadCsv(query: string) {
  const response = await answered(withQuery("/api/viewer/csv", { query }));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = "query.csv";
  link.click();
  URL.revokeObjectURL(link.href);
}
