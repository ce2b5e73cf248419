//! The routes for a launch that the caller does not wait for. Set-up can take minutes, and the
//! colony that it builds on hours.

use std::thread;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use skep_core::{LaunchState, Launching};
use skep_model::{JobId, Message};

use crate::extract::{JobNumber, Nothing};
use crate::launch::{self, Launch};
use crate::paging::{Page, Paging};
use crate::problem::{Code, Outcome};
use crate::request::Request;
use crate::step::Step;
use crate::wording;

/// How often a launch that is to be stopped is looked at. Its worker is another process.
const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Launching")]
pub(super) struct Report {
    job: JobId,
    /// Seconds since the Unix epoch.
    created: i64,
    /// The start of its task.
    about: String,
    /// What it has reported so far.
    messages: Vec<String>,
    /// The id of its colony, once there is one.
    colony: Option<String>,
    /// Why there will be none.
    error: Option<String>,
    /// What would get past that.
    step: Option<Step>,
}

impl From<Launching> for Report {
    fn from(launch: Launching) -> Self {
        let step = match &launch.state {
            LaunchState::Failed(error) => Step::of(error.fix().as_ref()),
            _ => None,
        };
        let (colony, error) = match launch.state {
            LaunchState::UnderWay => (None, None),
            LaunchState::Failed(error) => (None, Some(wording::of(error))),
            LaunchState::Started(id) => (Some(id), None),
        };
        Self {
            job: launch.job,
            created: launch.created,
            about: launch.about,
            messages: launch.messages.into_iter().map(wording::of).collect(),
            colony,
            error,
            step,
        }
    }
}

fn find(request: &Request, number: &str) -> Outcome<Launching> {
    let found = match number.parse() {
        Ok(job) => request.skep().launching(job)?,
        Err(_) => None,
    };
    found.ok_or_else(|| {
        Code::NotFound.because("you have no such launch; it may have been dismissed")
    })
}

pub(super) fn begin(request: &Request, launch: Launch) -> Outcome<Report> {
    let wanted = launch::admit(request, launch)?;
    let mut submitted = None;
    let started = launch::start(request, Duration::ZERO, || {
        let job = request.skep().launch_as_job(wanted)?;
        submitted = Some(job.id());
        Ok(job)
    });
    // A job that has failed already is reported like one that fails later.
    match submitted {
        Some(job) => Ok(find(request, &job.to_string())?.into()),
        None => Err(started
            .err()
            .expect("a job was submitted, or there is a reason why not")),
    }
}

pub(super) fn list(request: &Request, paging: Paging) -> Outcome<Page<Report>> {
    let launches = request.skep().launches()?.into_iter();
    paging.of(launches.map(|launch| (launch.job, launch.into())))
}

pub(super) fn show(request: &Request, JobNumber(number): JobNumber, _: Nothing) -> Outcome<Report> {
    Ok(find(request, &number)?.into())
}

pub(super) fn give_up(
    request: &Request,
    JobNumber(number): JobNumber,
    _: Nothing,
) -> Outcome<Nothing> {
    request.skep().give_up(&find(request, &number)?)?;
    Ok(Nothing {})
}

/// Stops the launch's colony, now or as soon as there is one. To cancel the launch would not do: a
/// colony that it has made but not yet reported would stay up, and the caller has no id for it.
pub(super) fn stop(
    request: &Request,
    JobNumber(number): JobNumber,
    _: Nothing,
) -> Outcome<Nothing> {
    if !matches!(find(request, &number)?.state, LaunchState::UnderWay) {
        stop_once_started(request, &number)?;
        return Ok(Nothing {});
    }
    let permit = request.stream_permit()?;
    let request = request.clone();
    thread::spawn(move || {
        if let Err(problem) = stop_once_started(&request, &number) {
            let cause = problem.error.message;
            (request.server.log)(Message::plain(format_args!(
                "cannot stop launch {number}: {cause}"
            )));
        }
        drop(permit);
    });
    Ok(Nothing {})
}

fn stop_once_started(request: &Request, number: &str) -> Outcome<()> {
    loop {
        match find(request, number)?.state {
            LaunchState::UnderWay => thread::sleep(POLL),
            LaunchState::Failed(_) => return Ok(()),
            LaunchState::Started(id) => {
                request.skep().stop(&id)?;
                return Ok(());
            }
        }
    }
}
