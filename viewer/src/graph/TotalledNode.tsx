import type { CSSProperties } from "react";
import type { AgentNode } from "../data/answers";
import type { Behind } from "../filters/filters";
import { Link } from "../router";
import { type Box, isTerminal } from "../run/graph/layout";
import { cost, count, counted, duration, percent } from "../ui/format";
import { KindIcon } from "../ui/marks";

interface Props {
  node: AgentNode;
  box: Box;
  /** Whether it holds a subgraph. */
  isOpen: boolean;
  selected: boolean;
  tone: string;
  /** From 0 to 1. */
  heat: number;
  runs: Behind;
  onFocus: () => void;
}

export function TotalledNode({ node, box, isOpen, selected, tone, heat, runs, onFocus }: Props) {
  const place = { left: box.x, top: box.y, width: box.width, height: box.height };
  if (isTerminal(node)) {
    return (
      <div className="node terminal" style={place}>
        <span className="node-face">
          <span className="node-name">{node.kind}</span>
        </span>
      </div>
    );
  }
  const figure = (label: string, text: string, to: string, status?: string) => (
    <Link to={to} tabIndex={status ? 0 : -1} data-status={status}>
      <small>{label}</small> {text}
    </Link>
  );
  return (
    <div
      className={`node totalled${isOpen ? " open" : ""}`}
      role="group"
      aria-label={node.id}
      data-light={node.count ? "taken" : "unused"}
      data-selected={selected || undefined}
      data-tone={tone}
      style={{ ...place, "--heat": heat } as CSSProperties}
      onKeyUp={(event) => event.key === "Tab" && onFocus()}
    >
      <Link
        className="node-face"
        to={runs.all}
        title={`${node.name}: ${counted(node.count, "visit")}`}
      >
        <KindIcon kind={isOpen ? "agent" : "node"} />
        <span className="node-name">{node.name}</span>
        <span className="node-count">{count(node.count)}</span>
      </Link>
      {node.count ? (
        <div className="node-figures">
          {figure("p50", duration(node.latency_ms?.p50), runs.all)}
          {figure("p95", duration(node.latency_ms?.p95), runs.all)}
          {node.cost_usd !== null && figure("", cost(node.cost_usd), runs.all)}
          {Boolean(node.error_rate) &&
            figure("", `${percent(node.error_rate)} failed`, runs.failed(node), "error")}
        </div>
      ) : (
        <small className="node-figures">Never reached</small>
      )}
    </div>
  );
}
