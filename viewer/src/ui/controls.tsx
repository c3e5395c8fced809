import { Check, ChevronRight, Copy, type LucideIcon, Search } from "lucide-react";
import { type ComponentProps, type ReactNode, useRef, useState } from "react";
import type { RunRow } from "../data/types";
import { count, duration, when } from "./format";
import { useElapsed, useKeys } from "./hooks";

type IconButtonProps = { icon: LucideIcon; label: string } & ComponentProps<"button">;

export function IconButton({ icon: Icon, label, ...rest }: IconButtonProps) {
  return (
    <button type="button" className="icon-button" aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

export function CopyButton({ label, text }: { label: string; text: () => string }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    await navigator.clipboard.writeText(text());
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return (
    <IconButton icon={copied ? Check : Copy} label={copied ? "Copied" : label} onClick={copy} />
  );
}

type SearchProps = { label: string; onText: (text: string) => void } & ComponentProps<"input">;

export function SearchBox({ label, onText, children, ...rest }: SearchProps) {
  const input = useRef<HTMLInputElement>(null);
  useKeys({ "/": () => input.current?.select() });
  return (
    <label className="search">
      <Search />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={label}
        onChange={(event) => onText(event.target.value)}
        onKeyUp={(event) => event.key === "Escape" && event.currentTarget.blur()}
        {...rest}
      />
      {children || <kbd>/</kbd>}
    </label>
  );
}

interface FoldProps {
  title: ReactNode;
  open?: boolean;
  className?: string;
  children: ReactNode;
}

/** What is folded away is not rendered. */
export function Fold({ title, open = false, className = "", children }: FoldProps) {
  const [chosen, choose] = useState<boolean>();
  const isOpen = chosen ?? open;
  return (
    <section className={`fold ${className}`}>
      <button
        type="button"
        className="fold-title"
        aria-expanded={isOpen}
        onClick={() => choose(!isOpen)}
      >
        <ChevronRight className="chevron" />
        {title}
      </button>
      {isOpen && <div className="fold-body">{children}</div>}
    </section>
  );
}

interface SomeProps<T> {
  items: T[];
  atFirst: number;
  /** The index of an item that must be among them. */
  through?: number;
  children: (item: T, index: number) => ReactNode;
}

/** The start of a long list, and more of it on request. */
export function Some<T>({ items, atFirst, through = -1, children }: SomeProps<T>) {
  const [asked, show] = useState(atFirst);
  const shown = Math.max(asked, through + 1);
  return (
    <>
      {items.slice(0, shown).map(children)}
      {items.length > shown && (
        <button type="button" className="more" onClick={() => show(shown * 2 + 100)}>
          {count(items.length - shown)} more
        </button>
      )}
    </>
  );
}

export function Figures({ figures }: { figures: [label: string, value: ReactNode][] }) {
  return (
    <dl className="figures">
      {figures.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Command({ text }: { text: string }) {
  return (
    <div className="command">
      <code>{text}</code>
      <CopyButton label="Copy" text={() => text} />
    </div>
  );
}

export function When({ at }: { at: string }) {
  return (
    <time dateTime={at} title={new Date(at).toString()}>
      {when(at)}
    </time>
  );
}

export function RunDuration({ run }: { run: RunRow }) {
  const elapsed = useElapsed(run.status === "running" ? Date.parse(run.started_at) : undefined);
  return duration(run.duration_ms ?? elapsed);
}
