/** The runs that a search matches, each with the places where it did. */

import { ChevronLeft, ChevronRight } from "lucide-react";
import type { HitsPage } from "../data/answers";
import { useJson } from "../data/loading";
import { useFilters } from "../filters/filters";
import { NoRuns } from "../filters/NoRuns";
import { Link, runPath, updateQuery, useRoute, withQuery } from "../router";
import { IconButton, When } from "../ui/controls";
import { cost, count, duration } from "../ui/format";
import { useRowKeys } from "../ui/hooks";
import { KindIcon, StatusBadge } from "../ui/marks";
import { Pending } from "../ui/Notice";
import { Tick } from "./Comparing";
import { RunFindings, Statuses } from "./Statuses";

export function Hits() {
  const { offset } = useRoute().query;
  const url = withQuery("/api/viewer/search", { offset }, useFilters());
  const { data, error, stale, url: shown } = useJson<HitsPage>(url, "panel");
  useRowKeys(".hit a");
  if (!data) return <Pending error={error} />;
  return (
    <main className="page" aria-busy={stale}>
      <Statuses counts={data.counts}>{data.total > data.limit && <Pager page={data} />}</Statuses>
      {data.rows.length ? (
        <div key={shown} className="scrolling">
          {data.rows.map((hit) => (
            <Hit key={hit.run.id} {...hit} />
          ))}
        </div>
      ) : (
        <NoRuns>
          <p className="soft">
            A run must hold every word. Words in quotes must come in that order.
          </p>
        </NoRuns>
      )}
    </main>
  );
}

function Pager({ page: { offset, limit, total } }: { page: HitsPage }) {
  const go = (to: number) => updateQuery({ offset: to > 0 ? String(to) : undefined });
  const end = Math.min(offset + limit, total);
  return (
    <span className="pager">
      <span className="number">
        {count(offset + 1)}–{count(end)} of {count(total)}
      </span>
      <IconButton
        icon={ChevronLeft}
        label="Newer"
        disabled={!offset}
        onClick={() => go(offset - limit)}
      />
      <IconButton
        icon={ChevronRight}
        label="Older"
        disabled={end >= total}
        onClick={() => go(end)}
      />
    </span>
  );
}

function Hit({ run, matches }: HitsPage["rows"][number]) {
  return (
    <article className="hit">
      <Link className="hit-run" to={runPath(run.id)}>
        <Tick run={run} />
        <StatusBadge status={run.status} />
        <b>{run.name}</b>
        <RunFindings run={run} />
        <span className="clipped grow">{run.question}</span>
        <span className="number">
          <When at={run.started_at} /> · {duration(run.duration_ms)}
          {run.cost_usd !== null && ` · ${cost(run.cost_usd)}`}
        </span>
      </Link>
      {matches.map((match, index) => (
        <Link key={index} className="match" to={runPath(run.id, match.span_id)}>
          <span className="named">
            <KindIcon kind={match.kind} />
            <span className="clipped">{match.name}</span>
          </span>
          <span>
            {match.parts.map(({ text, hit }, at) => (hit ? <mark key={at}>{text}</mark> : text))}
          </span>
        </Link>
      ))}
    </article>
  );
}
