//! The routes with which a person enrols a passkey, and the list of those who may approve.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_ledger::{Approvers, Passkey};
use skep_model::Error;
use skep_store::access::{Pass, People, Person, Role};
use skep_store::activity::{Action, Actor};

use crate::guard::Credential;
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;
use crate::session::{OneTime, SignedIn, holder};
use crate::{lock, session};

/// The most bytes in one decoded part of a new passkey. WebAuthn's own limit on a credential's id
/// is 1,023 bytes, and an RSA key of 8,192 bits has 1,062.
const MAX_PART: usize = 2048;

pub(super) fn sha256_base64url(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes))
}

fn all_passkeys(request: &Request) -> Outcome<Vec<Passkey>> {
    let approvers = Approvers::at(&request.folders().config);
    Ok(approvers.passkeys().map_err(Error::failed)?)
}

/// The passkeys that work at the name by which the caller reached the server. A passkey belongs to
/// a host, on any port.
pub(super) fn passkeys_here(request: &Request) -> Outcome<Vec<Passkey>> {
    let here = scheme_and_host(&request.origin);
    let mut passkeys = all_passkeys(request)?;
    passkeys.retain(|passkey| scheme_and_host(&passkey.origin) == here);
    Ok(passkeys)
}

/// An origin without its port, in a form that is only good for comparing.
fn scheme_and_host(origin: &str) -> String {
    origin.split(':').take(2).collect()
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Approver {
    name: String,
    /// Where their passkey works, or `ssh` for an SSH key.
    origin: String,
}

pub(super) fn approvers(request: &Request, paging: Paging) -> Outcome<Page<Approver>> {
    let by_passkey = all_passkeys(request)?
        .into_iter()
        .map(|Passkey { name, origin, .. }| Approver { name, origin });
    let signers = Approvers::at(&request.folders().config).signers();
    let by_ssh = signers
        .map_err(Error::failed)?
        .into_iter()
        .map(|(name, _)| Approver {
            name,
            origin: "ssh".to_owned(),
        });
    paging.of((1..).zip(by_passkey.chain(by_ssh)))
}

/// Whom a link is for.
struct Enrollee {
    name: String,
    /// `None` for an approver who is none of the people, and so cannot sign in.
    person: Option<Person>,
}

/// Checks that this request may enrol a passkey with `code`, and returns whose it will be.
fn enrollee(request: &Request, code: &str) -> Outcome<Enrollee> {
    if matches!(request.credential, Credential::Bearer(_)) {
        return Err(Code::Forbidden
            .because("no token enrols a passkey; open the link from `skep approver add`"));
    }
    let holder = holder(request, Pass::Enrolment, code)?;

    let is_https = request.origin.starts_with("https:");
    let is_localhost = request.origin.split(':').nth(1) == Some("//localhost");
    if !is_https && !is_localhost {
        return Err(Code::BadRequest
            .because("a passkey needs localhost, or an HTTPS name from `serve.hosts` or `skep remote enable`"));
    }
    Ok(match holder.strip_prefix("person:") {
        Some(name) => Enrollee {
            name: name.to_owned(),
            person: Some(People::open(request.folders())?.find(name)?),
        },
        None => Enrollee {
            name: holder,
            person: None,
        },
    })
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Enrolling {
    name: String,
    challenge: String,
    user_id: String,
    /// The credentials that this person has already.
    exclude: Vec<String>,
    /// Their role, if they will sign in with the passkey.
    role: Option<Role>,
}

/// Returns what a browser needs to create a passkey. The code stays unspent.
pub(super) fn enrolment(request: &Request, OneTime { code }: OneTime) -> Outcome<Enrolling> {
    let Enrollee { name, person } = enrollee(request, &code)?;
    let known = match &person {
        Some(person) => People::open(request.folders())?.passkeys_of(&person.name)?,
        None => passkeys_here(request)?,
    };
    let exclude = known
        .into_iter()
        .filter(|passkey| passkey.name == name)
        .map(|passkey| passkey.credential);
    Ok(Enrolling {
        challenge: sha256_base64url(code.as_bytes()),
        user_id: sha256_base64url(name.as_bytes()),
        exclude: exclude.collect(),
        role: person.map(|person| person.role),
        name,
    })
}

/// What `navigator.credentials.create` returns, each part in base64url.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Created {
    code: String,
    credential: String,
    /// From `getPublicKey()`.
    public_key: String,
    client_data: String,
}

impl Created {
    /// Whether the browser says that it made the passkey at `origin`, for this code's challenge.
    fn is_for_link(&self, origin: &str) -> bool {
        let json = decode_part(&self.client_data).unwrap_or_default();
        let client_data: Value = serde_json::from_slice(&json).unwrap_or_default();
        client_data["type"] == "webauthn.create"
            && client_data["challenge"] == sha256_base64url(self.code.as_bytes())
            && client_data["origin"] == origin
    }

    fn is_well_formed(&self) -> bool {
        decode_part(&self.credential).is_some() && decode_part(&self.public_key).is_some()
    }
}

/// Decodes one part of a new passkey. `None` if it is empty, too long or not base64url.
fn decode_part(part: &str) -> Option<Vec<u8>> {
    let bytes = URL_SAFE_NO_PAD.decode(part).ok()?;
    if bytes.is_empty() || bytes.len() > MAX_PART {
        return None;
    }
    Some(bytes)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Enrolled {
    #[serde(flatten)]
    approver: Approver,
    /// A person is signed in at once.
    session: Option<SignedIn>,
}

/// Stores a new passkey, and then spends the code. A passkey that is refused leaves it unspent.
pub(super) fn enrol(request: &Request, created: Created) -> Outcome<Enrolled> {
    let _enrolment_guard = lock(&request.server.enrolment_lock);
    let Enrollee { name, person } = enrollee(request, &created.code)?;
    let origin = request.origin.clone();
    if !created.is_for_link(&origin) || !created.is_well_formed() {
        return Err(Code::BadRequest
            .because("that passkey was not made for this link; open the link again"));
    }

    // A passkey replaces any other with the same id, which could take another person's away.
    let approvers = Approvers::at(&request.folders().config);
    let enrolled = approvers.passkeys().map_err(Error::failed)?;
    if enrolled
        .iter()
        .any(|other| other.credential == created.credential)
    {
        return Err(Code::Conflict.because("that passkey is enrolled already"));
    }

    let passkey = Passkey {
        name: name.clone(),
        credential: created.credential,
        public_key: created.public_key,
        origin: origin.clone(),
    };
    let access = request.access()?;
    match person {
        Some(_) => People::open(request.folders())?.enrol(passkey)?,
        None => approvers.add_passkey(passkey).map_err(Error::usage)?,
    }
    access.spend(Pass::Enrolment, &created.code)?;
    let actor = Actor {
        person: Some(name.clone()),
        ..request.skep().actor()
    };
    request
        .skep()
        .acting_as(actor)
        .record(Action::Access, "enrolled a passkey");

    let session = match person {
        Some(person) => Some(session::begin(request, &person.holder(), "a new passkey")?),
        None => None,
    };
    Ok(Enrolled {
        approver: Approver { name, origin },
        session,
    })
}
