"""Serves mem0's own package at the routes of its self-hosted server, which is in no package.

Its arguments are a folder for its data and the key that it takes. It prints its port. It has no model: it
gives each text the same embedding.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

FOLDER, KEY = sys.argv[1:]
MAX_LISTED = 1000
# mem0 reads these as it is imported.
os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=FOLDER, OPENAI_API_KEY="unused")

from mem0 import Memory  # noqa: E402
from mem0.embeddings.mock import MockEmbeddings  # noqa: E402

store = {"provider": "qdrant", "config": {"path": f"{FOLDER}/qdrant", "embedding_model_dims": 10}}
memory = Memory.from_config({"vector_store": store, "history_db_path": f"{FOLDER}/history.db"})
memory.embedding_model = MockEmbeddings()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        filters = dict(parse_qsl(urlsplit(self.path).query))
        top_k = int(filters.pop("top_k", 20))
        if top_k > MAX_LISTED:
            return self.reply(422, {"detail": "top_k is too large"})
        self.answer(lambda: memory.get_all(filters=filters, top_k=top_k))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(lambda: memory.add(**body))

    def do_DELETE(self):
        self.answer(lambda: memory.delete(memory_id=self.path.removeprefix("/memories/")))

    def answer(self, call):
        if self.headers["X-API-Key"] != KEY:
            return self.reply(401, {"detail": "Invalid API key."})
        if not self.path.startswith("/memories"):
            return self.reply(404, {"detail": "Not Found"})
        try:
            self.reply(200, call())
        except ValueError as error:
            self.reply(404 if "not found" in str(error).lower() else 400, {"detail": str(error)})

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
