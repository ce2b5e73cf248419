//! Gathers every secret that skep can know the value of, also those that the colony has no use for.

use skep_config::Config;
use skep_model::Result;
use skep_node::egress::{Supply, about_secret};
use skep_publish::forge;
use skep_redact::Redactor;
use skep_secrets::Secret;
use skep_store::StoredSpec;

/// Fails if a secret cannot be read, as a note might then keep it.
pub(crate) fn redactor(spec: &StoredSpec, config: &Config) -> Result<Redactor> {
    let settings = &spec.settings;
    let mut secrets: Vec<Secret> = Vec::new();

    let store = skep_store::vault::secrets(&spec.folders);
    for name in store.names()? {
        secrets.extend(
            store
                .get(&name)
                .map_err(|cause| about_secret(&name, cause))?,
        );
    }
    for (_, value) in forge::credentials(&settings.forges, &spec.folders, false)? {
        secrets.push(value);
    }
    let (_, bound) = Supply::start(&settings.egress, &spec.folders)?;
    secrets.extend(bound.named().map(|(_, value)| value.clone()));
    for name in configured_names(spec, config) {
        secrets.extend(std::env::var(name).ok().map(Secret::new));
    }

    let passwords = Vec::from(spec.passwords().clone());
    let values = secrets.iter().map(Secret::expose);
    Ok(Redactor::knowing(
        values.chain(passwords.iter().map(String::as_str)),
    ))
}

/// The names of the other secrets in the config, each of which may be a variable.
fn configured_names<'a>(spec: &'a StoredSpec, config: &'a Config) -> Vec<&'a str> {
    let mut names = Vec::new();
    for offer in &spec.settings.gateway.offers {
        names.extend(offer.secret_names());
    }
    for registry in config.registry.values() {
        names.extend(registry.secret.as_deref());
    }
    names.extend(config.oidc.secret.as_deref());
    names.extend(config.mem0.secret.as_deref());
    names
}
