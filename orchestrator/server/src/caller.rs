//! Who made a request, and what they may do.

use skep_model::{Folders, Result};
use skep_store::access::{People, Person, RepositoryLimits, Scope, Token};
use skep_store::activity::Actor;
use skep_store::{Record, Viewer};

use crate::extract::VisibleColony;
use crate::problem::{Code, Outcome};

/// Who made a request.
#[derive(Clone)]
pub(super) struct Caller {
    /// `None` on a route that is open to anyone, where no credential is checked.
    pub(super) scope: Option<Scope>,
    /// What the activity log records.
    pub(super) actor: Actor,
    /// The person whose role and limits apply. The host's own operator is none of them.
    pub(super) person: Option<Person>,
    /// The named token, if that is how they signed in.
    pub(super) token: Option<Token>,
    pub(super) expires: Option<i64>,
}

impl Caller {
    fn new(scope: Option<Scope>, name: Option<&str>, via: &str) -> Self {
        Self {
            scope,
            actor: Actor {
                person: name.map(str::to_owned),
                via: via.to_owned(),
            },
            person: None,
            token: None,
            expires: None,
        }
    }

    pub(super) fn nobody() -> Self {
        Self::new(None, None, "cockpit")
    }

    pub(super) fn install_token() -> Self {
        Self::new(Some(Scope::Operator), None, "install-token")
    }

    pub(super) fn of_token(token: Token, folders: &Folders) -> Result<Self> {
        let person = match &token.person {
            Some(name) => People::look_up(folders, name)?,
            None => None,
        };
        let scope = match &person {
            Some(person) if person.role.scope() < token.scope => person.role.scope(),
            _ => token.scope,
        };
        let via = format!("token:{}", token.name);
        Ok(Self {
            person,
            expires: token.expires,
            token: Some(token.clone()),
            ..Self::new(Some(scope), token.person.as_deref(), &via)
        })
    }

    /// The caller whose session was issued to `holder`: `person:NAME`, or `host:NAME` for a link
    /// from `skep open`. `None` if that person has been removed.
    pub(super) fn of_session(
        holder: &str,
        expires: i64,
        folders: &Folders,
    ) -> Result<Option<Self>> {
        let caller = match holder.strip_prefix("person:") {
            Some(name) => People::look_up(folders, name)?.map(|person| Self {
                person: Some(person.clone()),
                ..Self::new(Some(person.role.scope()), Some(&person.name), "cockpit")
            }),
            None => {
                let name = holder.trim_start_matches("host:");
                Some(Self::new(Some(Scope::Operator), Some(name), "cockpit"))
            }
        };
        Ok(caller.map(|caller| Self {
            expires: Some(expires),
            ..caller
        }))
    }

    pub(super) fn is_operator(&self) -> bool {
        self.scope == Some(Scope::Operator)
    }

    /// Whether this is the person with that name, or a token of theirs.
    pub(super) fn is(&self, name: Option<&str>) -> bool {
        match (&self.actor.person, name) {
            (Some(own), Some(name)) => own.eq_ignore_ascii_case(name),
            _ => false,
        }
    }

    /// How a colony's record names this caller as its launcher, if they use a named token.
    pub(super) fn launcher(&self) -> Option<String> {
        self.token
            .as_ref()
            .map(|token| format!("token:{}", token.name))
    }

    pub(super) fn viewer(&self) -> Viewer {
        match (&self.token, &self.person) {
            (None, Some(person)) => Viewer::of_person(&person.name),
            (token, _) => Viewer::of_api(token.as_ref().map(|token| token.name.as_str())),
        }
    }

    /// The limits of the token, and of the person. A repository must be within all of them.
    fn limits(&self) -> impl Iterator<Item = &RepositoryLimits> {
        let of_token = self.token.iter().map(|token| &token.places);
        of_token.chain(self.person.iter().map(|person| &person.places))
    }

    /// Whether there are repositories that the caller may not see.
    pub(super) fn has_limits(&self) -> bool {
        self.limits().any(|places| !places.is_unlimited())
    }

    pub(super) fn check_scope(&self, needed: Scope) -> Outcome<()> {
        if self.scope >= Some(needed) {
            return Ok(());
        }
        let why = match (&self.person, &self.token) {
            (Some(person), _) if person.role.scope() < needed => format!(
                "{} has the role {}, which may not do this; ask an operator",
                person.name, person.role
            ),
            _ if needed > Scope::Launch => {
                "no named token may do this; use the install's, or the cockpit".to_owned()
            }
            _ => format!(
                "this needs a token with the scope {}",
                serde_json::json!(needed)
            ),
        };
        Err(Code::Forbidden.because(why))
    }

    /// Whether a repository with these names is within the caller's limits.
    pub(super) fn sees(&self, names: [Option<&str>; 2]) -> bool {
        self.limits()
            .all(|places| places.cover(names.into_iter().flatten()))
    }

    pub(super) fn sees_colony(&self, record: &Record) -> bool {
        self.sees([record.origin.as_deref(), record.repository.as_deref()])
    }

    /// Checks that the caller may give this colony more work. A colony counts against whoever
    /// launched it, so a caller could otherwise escape their cap or budget through another's colony.
    pub(super) fn check_may_set_to_work(&self, colony: &VisibleColony) -> Outcome<()> {
        if let Some(token) = &self.token
            && (token.daily_budget.is_some() || token.max_colonies.is_some())
            && colony.record()?.launcher != self.launcher()
        {
            return Err(Code::Forbidden
                .because("a token with a cap or a budget gives work only to its own colonies"));
        }
        if let Some(person) = &self.person
            && person.daily_budget.is_some()
            && !self.is(colony.spec()?.person.as_deref())
        {
            return Err(Code::Forbidden.because(
                "a person with a budget of their own gives work only to their own colonies; fork this one",
            ));
        }
        Ok(())
    }
}
