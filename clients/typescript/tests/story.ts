/** Uses the installed package on a real server, and prints what it saw. `tests/kvm/api/driven.rs` judges that. */

import { type Colony, Skep, SkepError } from "skep-client";

/** An error in the caller's own code. */
class Mishap extends Error {}

const seen: Record<string, unknown> = {};
const opened: Colony[] = [];

try {
  new Skep({ url: "http://skep.test" });
} catch (mistake) {
  seen.in_the_clear = (mistake as Error).message;
}

try {
  await using colony = await new Skep().open();
  const ran = await colony.run("cat; exit 3", { stdin: "né" });
  seen.run = [ran.exit_code, ran.stdout];

  for await (const event of colony.stream("echo early; sleep 9999")) {
    seen.first_streamed = event.type === "stdout" ? event.text : null;
    break;
  }
  for await (const event of colony.stream(["sh", "-c", "echo a; exit 7"])) {
    seen.streamed_exit = event.type === "exit" ? event.exit_code : null;
  }

  await colony.write("new folder/a&b", new Uint8Array([0, 255, 10]));
  seen.bytes = [...(await colony.read("new folder/a&b"))];
  seen.refusal = await colony.write(".env", "x").catch((error) => error instanceof SkepError && error.code);

  await colony.write("log", "one\n");
  await using copy = await colony.fork();
  opened.push(colony, copy);
  await copy.run("echo two >> log");
  seen.forked = await Promise.all(opened.map(async (each) => (await each.run(["cat", "log"])).stdout));
  throw new Mishap();
} catch (error) {
  if (!(error instanceof Mishap)) {
    throw error;
  }
}

seen.statuses = await Promise.all(opened.map(async (each) => (await each.show()).status));
console.log(JSON.stringify(seen));
