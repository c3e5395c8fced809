/** Figures as short text, written as the terminal commands write them. */

const UNKNOWN = "–";

export function duration(ms: number | null | undefined): string {
  if (ms == null) return UNKNOWN;
  if (ms < 999.5) return `${ms.toFixed(ms < 9.95 ? 1 : 0)} ms`;
  const seconds = Math.round(ms / 1000);
  const two = (part: number) => String(Math.floor(part)).padStart(2, "0");
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds % 60)}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${two((seconds % 3600) / 60)}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor((seconds % 86400) / 3600)}h`;
}

const whole = new Intl.NumberFormat("en-US");

export const count = (value: number | null | undefined) =>
  value == null ? UNKNOWN : whole.format(value);

export const counted = (value: number, noun: string) =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const compact = (value: number | null | undefined) =>
  value == null ? UNKNOWN : brief.format(value);

export function percent(share: number | null | undefined): string {
  if (share == null) return UNKNOWN;
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${Number((share * 100).toFixed(1))}%`;
}

export function cost(usd: number | null | undefined): string {
  if (usd == null) return UNKNOWN;
  if (usd > 0 && usd < 0.00005) return "<$0.0001";
  return `$${usd.toFixed(usd >= 1 || usd === 0 ? 2 : 4)}`;
}

export function when(iso: string): string {
  const moment = new Date(iso);
  const time = moment.toTimeString().slice(0, 8);
  const now = new Date();
  if (moment.toDateString() === now.toDateString()) return time;
  const day = moment.toLocaleDateString("en-US", { month: "short", day: "numeric" });
  const thisYear = moment.getFullYear() === now.getFullYear();
  return `${day}, ${thisYear ? time.slice(0, 5) : moment.getFullYear()}`;
}

const DAY_MS = 86_400_000;

const DAY = { month: "short", day: "numeric" } as const;
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
const times = new Intl.DateTimeFormat("en-US", TIME);
const moments = new Intl.DateTimeFormat("en-US", { ...DAY, ...TIME });
// The server cuts days in UTC. Shorter periods are shown in local time.
const days = new Intl.DateTimeFormat("en-US", { ...DAY, timeZone: "UTC" });
const dates = new Intl.DateTimeFormat("en-US", { ...DAY, year: "numeric", timeZone: "UTC" });

/** Where a period starts, on an axis that spans `extent`. */
export function tick(start: number, width: number, extent: number): string {
  if (width >= DAY_MS) return (extent > 300 * DAY_MS ? dates : days).format(start);
  return (extent > DAY_MS ? moments : times).format(start);
}

export function period(start: number, width: number): string {
  if (width < DAY_MS) return moments.formatRange(start, start + width);
  return `${dates.formatRange(start, start + width - 1)} UTC`;
}
