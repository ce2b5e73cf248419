// What the colony talks to, on loopback: a model that speaks the Messages API's stream, and a service with a tax rate.

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { homedir } from "node:os";

export function startService(port) {
  const [cert, key] = ["pem", "key"].map((kind) => readFileSync(`${homedir()}/service.${kind}`));
  const event = { type: "message_delta", usage: { input_tokens: 12_000, output_tokens: 1600 } };
  const server = createServer({ cert, key }, (request, response) => {
    request.resume().on("end", () => {
      if (request.url === "/vat") return response.end("21");
      response.setHeader("Content-Type", "text/event-stream").end(`data: ${JSON.stringify(event)}\n\n`);
    });
  });
  server.listen(port, "127.0.0.1");
}
