/** The short way to a colony: open it, run commands, move files, fork it and close it. */

import { setTimeout as sleep } from "node:timers/promises";

import { type Api, SkepError, connect, dataOf } from "./connection.js";
import type { components } from "./generated.js";

type Schemas = components["schemas"];
export type Executed = Schemas["Executed"];
export type ExecEvent = Schemas["ExecEvent"];
/** A script for `sh`, or a program with its exact arguments. */
export type Command = string | readonly string[];

export interface RunOptions {
  stdin?: string;
  timeoutSeconds?: number;
  /** Aborting it kills the command. */
  signal?: AbortSignal;
}

const USUAL_URL = "http://localhost:7420";
/** How often the server is asked whether a colony has started. */
const POLL_MS = 100;

/** A `skep serve`. By default, the one at `SKEP_URL` or on this host, with the token in `SKEP_TOKEN`. */
export class Skep {
  readonly client: Api;

  constructor(options: { url?: string; token?: string } = {}) {
    const token = (options.token ?? process.env.SKEP_TOKEN ?? "").trim();
    if (token === "") {
      throw new TypeError("there is no token; make one with `skep token create`, and put it in SKEP_TOKEN");
    }
    this.client = connect(options.url || process.env.SKEP_URL || USUAL_URL, token);
  }

  /** Starts a colony on a URL or on the whole path of a folder, and returns once it runs. */
  async open(repository?: string, options: { base?: string } = {}): Promise<Colony> {
    const body = { stay_up: true, repository, base: options.base };
    let launch = await dataOf(this.client.POST("/api/launches", { body }));
    const params = { path: { job: String(launch.job) } };
    while (launch.colony === null) {
      if (launch.error !== null) {
        throw new SkepError("failed", launch.error);
      }
      await sleep(POLL_MS);
      launch = await dataOf(this.client.GET("/api/launches/{job}", { params }));
    }
    const colony = this.colony(launch.colony);
    return closedOnFailure(colony, awaitRunning(colony));
  }

  /** A colony that exists already. */
  colony(id: string): Colony {
    return new Colony(this.client, id);
  }
}

/** One colony. With `await using`, it is closed at the end of the block. */
export class Colony implements AsyncDisposable {
  readonly #client: Api;
  readonly #path: { id: string };

  constructor(
    client: Api,
    readonly id: string,
  ) {
    this.#client = client;
    this.#path = { id };
  }

  /** Its record, as it is now. */
  show() {
    return dataOf(this.#client.GET("/api/colonies/{id}", { params: { path: this.#path } }));
  }

  /** Runs a command, and waits for it. A command that fails throws nothing. */
  run(command: Command, options: RunOptions = {}): Promise<Executed> {
    return dataOf(this.#client.POST("/api/colonies/{id}/exec", this.#exec(command, options)));
  }

  /** Like `run`, but yields output as it comes, and last the exit. Leaving the loop early kills the command. */
  async *stream(command: Command, options: RunOptions = {}): AsyncGenerator<ExecEvent, void> {
    const request = { ...this.#exec(command, options), parseAs: "stream" as const };
    const body = await dataOf(this.#client.POST("/api/colonies/{id}/exec/stream", request));
    const decoder = new TextDecoder();
    let unfinished = "";
    for await (const chunk of body) {
      const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data:"))) {
        const event = JSON.parse(line.slice("data:".length)) as ExecEvent;
        yield event;
        if (event.type === "exit") {
          return;
        }
      }
    }
    throw new SkepError("failed", "the stream broke off before the command had ended");
  }

  /** A file, or a folder as a tar archive. A relative path starts at /workspace. */
  async read(path: string): Promise<Buffer> {
    const params = { path: this.#path, query: { path } };
    const { data } = await this.#client.GET("/api/colonies/{id}/file", { params, parseAs: "arrayBuffer" });
    // An empty file comes as no data.
    return Buffer.from(data ?? new ArrayBuffer(0));
  }

  /** Creates or replaces a file, with any folders that are missing. */
  async write(path: string, content: string | Uint8Array, options: { executable?: boolean } = {}): Promise<void> {
    await this.#client.PUT("/api/colonies/{id}/file", {
      params: { path: this.#path, query: { path, executable: options.executable } },
      headers: { "Content-Type": "application/octet-stream" },
      // The generated type has no way to say bytes, so they take the place of this.
      body: "",
      bodySerializer: () => content,
    });
  }

  /** A running copy. If this colony runs, it is stopped for that and resumed, and so loses its processes. */
  async fork(): Promise<Colony> {
    const { live } = await this.show();
    await this.close();
    let forked;
    try {
      forked = await dataOf(this.#client.POST("/api/colonies/{id}/fork", { params: { path: this.#path } }));
    } finally {
      if (live) {
        await this.resume();
      }
    }
    const copy = new Colony(this.#client, forked.id);
    return closedOnFailure(copy, copy.resume());
  }

  /** Starts it again after `close`, and returns once it runs. */
  async resume(): Promise<void> {
    await this.#client.POST("/api/colonies/{id}/resume", { params: { path: this.#path } });
    await awaitRunning(this);
  }

  /** Stops it, and keeps its files. It does no harm to a colony that has ended. */
  async close(): Promise<void> {
    await this.#client.POST("/api/colonies/{id}/stop", { params: { path: this.#path } });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #exec(command: Command, { stdin, timeoutSeconds, signal }: RunOptions) {
    const what = typeof command === "string" ? { script: command } : { command: [...command] };
    return { params: { path: this.#path }, body: { ...what, stdin, timeout_seconds: timeoutSeconds }, signal };
  }
}

async function awaitRunning(colony: Colony): Promise<void> {
  let record = await colony.show();
  while (record.status === "queued" || record.status === "starting") {
    await sleep(POLL_MS);
    record = await colony.show();
  }
  if (!record.live) {
    throw new SkepError("failed", `colony ${colony.id} has ended: ${record.reason ?? record.status}`);
  }
}

/** If `starting` fails, the caller gets no colony to close. Its error is the one to tell. */
async function closedOnFailure(colony: Colony, starting: Promise<void>): Promise<Colony> {
  try {
    await starting;
    return colony;
  } catch (error) {
    await colony.close().catch(() => undefined);
    throw error;
  }
}
