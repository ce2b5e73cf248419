//! Conversations for a user who has run no colony.

use serde_json::json;

use crate::user::User;

impl User {
    /// Adds a colony that has ended on the repository `origin`, and whose agent has said `text`.
    pub fn add_conversation(&self, id: &str, origin: &str, text: &str) {
        // The first read creates the store.
        self.colonies();
        let store = rusqlite::Connection::open(self.path(".local/state/skep/store.sqlite"));
        let statement = "INSERT INTO colonies (id, created, task, agent, origin, status)
            VALUES (?, unixepoch(), 'Tidy up', 'claude', ?, 'done')";
        store.unwrap().execute(statement, [id, origin]).unwrap();
        let event = json!({ "agent": { "type": "text", "text": text } });
        let line = json!({ "version": 1, "time": 1, "event": event });
        self.write(
            &format!(".local/state/skep/colonies/{id}/events.jsonl"),
            &format!("{line}\n"),
        );
    }
}
