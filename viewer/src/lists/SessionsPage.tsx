import { useState } from "react";
import { useJson } from "../data/loading";
import type { Page, SessionRow } from "../data/types";
import { useFilters } from "../filters/filters";
import { NoRuns } from "../filters/NoRuns";
import { sessionPath, withQuery } from "../router";
import { cost, count, duration, when } from "../ui/format";
import { useTitle } from "../ui/hooks";
import { StatusBadge } from "../ui/marks";
import { Pending } from "../ui/Notice";
import { type Column, Table } from "./Table";

function figure(title: string, cell: (session: SessionRow) => string): Column<SessionRow> {
  return { title, width: "68px", className: "number", cell };
}

const COLUMNS: Column<SessionRow>[] = [
  { title: "Status", width: "96px", cell: (session) => <StatusBadge status={session.status} /> },
  { title: "Session", width: "1.6fr", className: "strong", cell: (session) => session.id },
  { title: "Agent", width: "1fr", className: "soft", cell: (session) => session.name },
  { title: "First question", width: "4fr", cell: (session) => session.question },
  { ...figure("Latest", (session) => when(session.last_at)), width: "96px" },
  figure("Turns", (session) => count(session.turns)),
  figure("Active", (session) => duration(session.active_ms)),
  figure("Waiting", (session) => duration(session.paused_ms || null)),
  figure("Tokens", (session) => count(session.tokens)),
  figure("Cost", (session) => cost(session.cost_usd)),
];

export function SessionsPage() {
  useTitle("Sessions");
  const [offset, setOffset] = useState(0);
  const filters = useFilters();
  const url = withQuery("/api/viewer/sessions", { offset: String(offset) }, filters);
  const { data, error } = useJson<Page<SessionRow>>(url, "list");
  if (!data) return <Pending error={error} />;
  if (!data.total) return <NoRuns title="No session has a run that matches" />;
  return (
    <main className="page">
      <Table
        key={JSON.stringify(filters)}
        columns={COLUMNS}
        page={data}
        pathOf={({ id }) => sessionPath(id)}
        onOffset={setOffset}
      />
    </main>
  );
}
