import { ListFilter } from "lucide-react";
import { type SubmitEvent, useRef, useState } from "react";
import type { Group } from "../data/answers";
import { useJson } from "../data/loading";
import { useStore } from "../data/store";
import { useRoute, withQuery } from "../router";
import { useKeys } from "../ui/hooks";
import { STATUSES } from "../ui/marks";
import { KINDS, type Kind, SPAN_KINDS, useFiltering } from "./filters";

const PATTERNS: Record<string, string> = { metadata: ".+=.*", edge: ".+->.+" };

export function AddFilter() {
  const button = useRef<HTMLButtonElement>(null);
  const form = useRef<HTMLFormElement>(null);
  const [isOpen, setOpen] = useState(false);
  const [name, setName] = useState("node");
  const { add } = useFiltering();
  const kind = KINDS.get(name) as Kind;
  useKeys({ f: () => button.current?.click() });

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const value = String(new FormData(event.currentTarget).get("value") ?? "true");
    // The server may be in another time zone.
    add(name, kind.input === "datetime-local" ? new Date(value).toISOString() : value);
    form.current?.hidePopover();
  }

  function toggle(opening: boolean) {
    setOpen(opening);
    const [menu, anchor] = [form.current, button.current?.getBoundingClientRect()];
    if (!opening || !menu || !anchor) return;
    menu.style.top = `${anchor.bottom + 6}px`;
    menu.style.left = `min(${anchor.left}px, 100vw - 460px)`;
  }

  return (
    <>
      <button ref={button} type="button" className="button" popoverTarget="add-filter">
        <ListFilter /> Filter
      </button>
      <form
        ref={form}
        id="add-filter"
        className="menu add-filter"
        popover="auto"
        onBeforeToggle={(event) => toggle(event.newState === "open")}
        onToggle={(event) =>
          event.newState === "open" && form.current?.querySelector("select")?.focus()
        }
        onSubmit={submit}
      >
        <select
          aria-label="Filter by"
          value={name}
          onChange={(event) => setName(event.target.value)}
        >
          {[...KINDS].map(([each, { label }]) => (
            <option key={each} value={each}>
              {label}
            </option>
          ))}
        </select>
        {isOpen && <Input key={name} name={name} kind={kind} />}
        <button type="submit" className="button primary">
          Add
        </button>
      </form>
    </>
  );
}

function Input({ name, kind }: { name: string; kind: Kind }) {
  const { agent } = useRoute().query;
  const findings = Object.entries({ any: "Any finding", ...useStore()?.findings });
  const url = SPAN_KINDS.includes(name) ? withQuery("/api/stats", { by: name, agent }) : undefined;
  const known = new Set(useJson<Group[]>(url, undefined).data?.map((group) => group.name));

  if (kind.input === "flag") return <small>{kind.hint}</small>;
  if (kind.input === "choice") {
    return (
      <select name="value" aria-label="Value">
        {(name === "finding" ? findings : STATUSES.map((each) => [each, each])).map(
          ([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ),
        )}
      </select>
    );
  }
  return (
    <>
      <input
        className="field"
        name="value"
        aria-label="Value"
        type={kind.input}
        step={kind.input === "number" ? "any" : undefined}
        pattern={PATTERNS[name]}
        title={kind.hint}
        placeholder={kind.hint}
        list="known-values"
        autoComplete="off"
        required
      />
      <datalist id="known-values">
        {[...known].map((value) => value && <option key={value} value={value} />)}
      </datalist>
    </>
  );
}
