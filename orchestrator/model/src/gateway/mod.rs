//! Which model providers a colony may use, for which files, and within which budgets.

mod key_names;
mod named_model;
pub mod one_turn;
mod policy;
mod routing;
pub mod sensitivity;

pub use self::key_names::{
    ANTHROPIC_KEY, CHATGPT_FIX, CHATGPT_TOKEN, CLAUDE_TOKEN, GEMINI_KEY, OPENAI_KEY, key_names,
};
pub use self::named_model::NamedModel;
pub use self::policy::{ConfiguredProvider, GatewayPolicy};
pub use self::routing::{Routing, RoutingChoice};
pub use self::sensitivity::{Class, TrustLevel, check_follow_up, explain_masks};

/// A refusal of the gateway's in words that fit any front end. What it tells the guest names a flag.
pub fn neutral_refusal(reason: &str) -> String {
    reason.replace("add --provider ", "`gateway.providers` must name ")
}
