/** Two runs side by side, aligned by the server. */

import { ArrowLeftRight, UnfoldVertical } from "lucide-react";
import type { Diff } from "../data/diff";
import { useJson } from "../data/loading";
import type { RunRow } from "../data/types";
import { Link, runPath, updateQuery, useRoute, withQuery } from "../router";
import { Figures, Some, When } from "../ui/controls";
import { cost, count, counted, duration } from "../ui/format";
import { useRowKeys, useTitle } from "../ui/hooks";
import { StatusBadge } from "../ui/marks";
import { Pending } from "../ui/Notice";
import { AlignedRow } from "./AlignedRow";

export function DiffPage() {
  useTitle("Diff");
  useRowKeys(".diff-toggle");
  const { a, b, only, unfold } = useRoute().query;
  const { data, error } = useJson<Diff>(withQuery("/api/viewer/diff", { a, b }), "panel");
  if (!data) return <Pending error={error} />;

  const { first, rows } = data;
  const earliest = first && rows[first.row];
  const differing = rows.filter((row) => row.differences.length > 0);
  const shown = only && first ? differing : rows;
  const flip = (name: string, isOn: unknown) => ({
    "aria-pressed": Boolean(isOn),
    onClick: () => updateQuery({ [name]: isOn ? undefined : "true" }, true),
  });
  return (
    <main className="page">
      <header className="toolbar diff-title">
        <div className="stacked grow">
          <h1>
            {first
              ? `First divergence: ${first.what} at ${earliest?.where}`
              : "No difference, other than ids and timings"}
          </h1>
          <small>
            {count(differing.length)} of {counted(rows.length, "span")} differ
          </small>
        </div>
        {first && (
          <>
            <button type="button" className="button" {...flip("only", only)}>
              Differences only
            </button>
            <button type="button" className="button" {...flip("unfold", unfold)}>
              <UnfoldVertical /> Unfold all
            </button>
          </>
        )}
        <button type="button" className="button" onClick={() => updateQuery({ a: b, b: a })}>
          <ArrowLeftRight /> Swap
        </button>
      </header>
      <div className="diff-sides diff-head">
        <Totals letter="A" run={data.a} />
        <Totals letter="B" run={data.b} />
      </div>
      <div key={`${data.a.id} ${data.b.id} ${unfold}`} className="scrolling diff">
        <Some items={shown} atFirst={300} through={earliest ? shown.indexOf(earliest) : -1}>
          {(row) => (
            <AlignedRow
              key={`${row.a?.id}/${row.b?.id}`}
              row={row}
              runs={data}
              isFirst={row === earliest}
              unfolded={Boolean(unfold)}
            />
          )}
        </Some>
      </div>
    </main>
  );
}

function Totals({ letter, run }: { letter: string; run: RunRow }) {
  return (
    <div>
      <div className="named">
        <span className="step-number">{letter}</span>
        <StatusBadge status={run.status} />
        <Link className="clipped" to={runPath(run.id)}>
          <b>{run.name}</b> <code>{run.id.slice(0, 8)}</code>
        </Link>
        {run.replays && <span className="chip">replay</span>}
      </div>
      <Figures
        figures={[
          ["Started", <When key="at" at={run.started_at} />],
          ["Duration", duration(run.duration_ms)],
          ["Tokens", count(run.tokens)],
          ["Cost", cost(run.cost_usd)],
        ]}
      />
      <p className="soft clipped" title={run.question ?? undefined}>
        {run.question}
      </p>
    </div>
  );
}
