//! Issues, pull requests, checks and merges on GitHub, Gitea and Forgejo.
