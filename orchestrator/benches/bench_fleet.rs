//! Measures a hub: how soon a launch has a keeper, and the memory that many colonies take at once.
//!
//! Nomad, `skep run` and `skep serve` are real. Each keeper is a thread here, and has no guest. The
//! one argument is the number of colonies.

#[path = "../tests/hub/mod.rs"]
mod hub;
#[path = "../tests/kvm/gateway/provider.rs"]
mod provider;
#[path = "../tests/user/mod.rs"]
mod user;

use std::fs;
use std::time::{Duration, Instant};

use crate::hub::Hub;
use crate::hub::keeper::Keeper;
use crate::hub::stand_in::{StandIn, begin_launch};
use crate::user::{Ran, User};

const COLONIES: usize = 1000;
/// How many launches make one line of the report.
const BATCH: usize = 100;
/// How many colonies call a model at the same time.
const CALLERS: usize = 100;
/// How long the hub's use of the CPU is watched for, once all colonies run.
const IDLE: Duration = Duration::from_secs(20);

fn main() {
    let count = std::env::args().find_map(|argument| argument.parse().ok());
    let key = ["made", "up", &"k".repeat(30)].join("-");
    let user = User::with(&[]);
    let (models, _) = provider::provider(&user, &key);
    user.configure(&models);
    let hub = Hub::start(user, &[("CLAUDE_CODE_OAUTH_TOKEN", key.into())]);
    let member = StandIn::join(&hub, "a");
    // Not before the hub has started, which must see to its own.
    skep_node::egress::raise_open_file_limit();

    println!("colonies  launch to keeper: median, slowest  hub: resident, peak, threads");
    let mut keepers = Vec::new();
    while keepers.len() < count.unwrap_or(COLONIES) {
        let mut times = Vec::new();
        for _ in 0..BATCH {
            let (keeper, time) = launch(&hub, &member);
            keepers.push(keeper);
            times.push(time);
        }
        times.sort();
        println!(
            "{:8}  {:.2?}, {:.2?}  {} MiB, {} MiB, {}",
            keepers.len(),
            times[BATCH / 2],
            times[BATCH - 1],
            server_figure(&hub, "VmRSS") / 1024,
            server_figure(&hub, "VmHWM") / 1024,
            server_figure(&hub, "Threads"),
        );
    }

    let before = server_cpu_time(&hub);
    std::thread::sleep(IDLE);
    let share = (server_cpu_time(&hub) - before).div_duration_f64(IDLE);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", hub.server().id())).unwrap();
    println!(
        "with signs of life only: {share:.2} CPUs, {} descriptors",
        descriptors.count()
    );

    let rate = model_calls_a_second(&keepers);
    let peak = server_figure(&hub, "VmHWM") / 1024;
    println!("with {CALLERS} model calls at once: {rate:.0} a second, peak {peak} MiB");

    let running = hub.member("a")["colonies"].as_array().unwrap().len();
    assert_eq!(running, keepers.len(), "the hub has lost colonies");
}

/// Starts a colony that prints a line and calls a model. Returns how long its keeper took to be
/// started and admitted.
fn launch(hub: &Hub, member: &StandIn) -> (Keeper, Duration) {
    let began = Instant::now();
    let starter = begin_launch(hub, "--on fleet --provider anthropic -- true");
    let keeper = member.next_keeper();
    let time = began.elapsed();

    Ran::from(starter.wait_with_output().unwrap()).ok();
    keeper.print("working\n").unwrap();
    call_model(&keeper);
    // Nomad has a process for each task, and one machine has no room for a thousand. The hub goes by
    // the keeper's connection.
    keeper.allocation.exit();
    (keeper, time)
}

/// Has each keeper make one more call.
fn model_calls_a_second(keepers: &[Keeper]) -> f64 {
    let began = Instant::now();
    std::thread::scope(|scope| {
        for share in keepers.chunks(keepers.len().div_ceil(CALLERS)) {
            scope.spawn(|| share.iter().for_each(call_model));
        }
    });
    keepers.len() as f64 / began.elapsed().as_secs_f64()
}

fn call_model(keeper: &Keeper) {
    let reply = keeper.ask_model().unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
}

/// A number from the status of `skep serve`'s process.
fn server_figure(hub: &Hub, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", hub.server().id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn server_cpu_time(hub: &Hub) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{}/stat", hub.server().id())).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    TICK * user_and_system
        .map(|ticks| ticks.parse::<u32>().unwrap())
        .sum::<u32>()
}
