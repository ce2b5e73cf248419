//! The one HTTP client with which skep itself calls forges, registries and webhooks.
