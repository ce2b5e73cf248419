// What the cockpit reads of the API's replies. /api/openapi.json has them whole.

interface Page<T> { items: T[]; next: number | null }
/** A part of a log, between two byte offsets. */
interface Span { start: number; end: number; more: boolean }

interface Health {
  version: string;
  healthy: boolean;
  counts: { total: number; queued: number; running: number; waiting: number; needs_person: number };
  capacity: { colonies: number; free: number };
}

interface Who { name: string; scope: string; person?: string; role?: string }
interface Overview extends Health { frozen: boolean; caller: Who }

interface Cost { cost_usd: number; unpriced: number; tokens: number }

interface ColonySummary { title: string; text: string }
interface RoutingChoice { rung: { provider: string; model: string }; reason: string; tokens: number; cost_usd?: number }

interface Colony extends Cost {
  summary?: ColonySummary;
  id: string;
  created: number;
  ended?: number;
  agent?: string;
  task: string;
  repository?: string;
  origin?: string;
  launcher?: string;
  parent?: string;
  member?: string;
  status: string;
  stage?: string;
  stage_note?: string;
  exit_code?: number;
  reason?: string;
  synced: boolean;
  publication?: { remote: string; branch: string; commit: string; pull_request?: string };
  needs_person: boolean;
  live: boolean;
  has_newer_work: boolean;
  person?: string;
  reading?: "chat" | "map";
  jobs: Job[];
}

interface Launching { job: number; created: number; about: string; messages: string[]; colony?: string; error?: string; step?: Step }

interface Question { id: number; text: string; options: [string, string][]; multiple: boolean }

interface Step { kind: string; fork?: string; parent?: string }
interface Job { kind: string; created: number; error?: string; stage?: string; step?: Step; message?: string }

interface Detail extends Colony {
  routing?: { choices: RoutingChoice[] };
  note?: { text: string; step?: Step };
  publishing: { without: string[]; after?: { colony: string }; earlier: { url: string; stage: string }[] };
  stacked: string[];
  question?: Question;
  conversation: boolean;
  terminal: boolean;
  has_repository: boolean;
  map_error?: string;
  side_work?: { items: string[]; complete: boolean };
  forked_from?: string;
  boot: { name: string; ms: number }[];
  models: { requests: number; tokens: Record<string, number>; unpriced: number; estimated: number };
}

type Said =
  | { type: "prompt" | "text" | "answer" | "notice"; text: string }
  | { type: "tool"; name: string; input: string }
  | { type: "tool-result"; output: string; failed: boolean }
  | ({ type: "question" } & Question)
  | { type: "usage"; input_tokens: number; output_tokens: number }
  | { type: "result"; failed: boolean; text: string };

interface Happening { cursor: number; time_ms: number; kind: string; text: string; data: any }
interface Diff { tree: string; changes: string[]; dropped: string[]; patch: string; too_large: string[]; denied: string[] }
interface Files { paths: string[]; unlisted: number; unreadable?: string }
interface Spend { points: { time_ms: number; cost_usd: number; tokens: number }[]; budget?: string }

interface Destination {
  origin: string;
  reached: number;
  refused: number;
  failed: number;
  reason?: string;
  offer?: string;
  secrets: { name: string; count: number }[];
}

interface Traffic { origins: Destination[]; unlisted: number; added: { allow: string[]; deny: string[] } }

interface Run {
  text: string;
  fg?: number | string;
  bg?: number | string;
  bold?: boolean;
  dim?: boolean;
  italic?: boolean;
  underline?: boolean;
  inverse?: boolean;
}

interface Frame {
  type: "screen";
  rows: number;
  cursor: [number, number] | null;
  application_cursor: boolean;
  bracketed_paste: boolean;
  lines: [number, Run[]][];
}

interface Verdict { gate: string; outcome: string; notes: string[] }

interface Entry {
  position: number;
  hash: string;
  time: number;
  kind: string;
  colony: string;
  signer: string;
  summary: string;
}

interface Verification { ok: boolean; entries?: number; problem?: string; time: number }
interface Finding { title: string; body: string }
interface Proposal { title: string; body: string; gates: Verdict[]; findings: Finding[] }
interface Findings extends Proposal { candidate?: string; repository?: string; awaits: string[]; entries: Entry[] }
interface Progress { finished: boolean; messages: string[] }
interface Approver { name: string; challenge: string; workflows_challenge?: string; credentials: string[] }

interface Approval extends Proposal {
  colony: string;
  candidate: string;
  repository: string;
  fork?: string;
  launched_by?: string;
  is_barred: boolean;
  patch: string;
  permits: string[];
  workflows: { path: string; reasons: string[] }[];
  expires: number;
  approvers: Approver[];
}

interface Enrolment { name: string; challenge: string; user_id: string; exclude: string[]; role?: string }
interface MapPart { name: string; path: string; about: string; uses: string[] }
interface MapNote {
  note: number;
  review: string;
  origin: string;
  colony: string;
  commit: string;
  head?: string;
  stale?: boolean;
  map: { summary: string; parts: MapPart[] };
}

interface Note { id: number; scope: string; subject: string; colony: string; review: string; text: string }

interface Limits { organisations: string[]; repositories: string[]; daily_budget?: string }
interface Person extends Limits { name: string; role: string; email?: string; subject?: string; passkeys: number }
interface Act { time: number; person?: string; via: string; action: string; colony?: string; repository?: string; detail: string }
interface Sum extends Cost { name?: string; requests: number }
interface Spending { by: string; days: number; groups: Sum[]; total: Sum }

interface Token extends Limits {
  name: string;
  scope: string;
  person?: string;
  expires?: number;
  max_colonies?: number;
}

interface Passage { speaker: string; text: string; matched: string[] }

interface Recalled {
  summary?: ColonySummary;
  colony: string;
  created: number;
  status: string;
  origin?: string;
  task: string;
  passages: Passage[];
}

interface Install { id: string; version: string; platform: string; colonies: number; seen: number }

interface InstallMap {
  receiving: boolean;
  running: number;
  colonies: number;
  versions: { version: string; installs: number }[];
  installs: Install[];
  days: number;
  batches: number;
  usage: Record<string, number>;
}

interface Examination { ok: boolean; checks: { name: string; status: string; detail: string; fix?: string }[] }

/** What may stand inside an element. */
type Child = Node | string | number | false | null | undefined | Child[];
/** Draws one page. The signal ends its timers and streams; the words are the rest of its address. */
type View = (signal: AbortSignal, ...words: string[]) => Child | Promise<Child>;

/** What each tab of a colony's page is given. */
interface Watched {
  signal: AbortSignal;
  /** The colony's route in the API. */
  path: string;
  colony: Detail;
  refresh(): Promise<void>;
  /** A box that is drawn again whenever what `pick` takes from the colony has changed. */
  bind<T>(pick: (colony: Detail) => T, draw: (picked: T) => Child): HTMLElement;
}
