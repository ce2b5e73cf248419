//! A fleet's members, as its operator sees and steers them.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use skep_model::{Context, Error, Place, Result, text};
use skep_store::Store;

use crate::Fleet;
use crate::nomad::{Node, Nomad, job};

/// Whether a member can be given colonies.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// It can.
    Ready,
    /// It has been invited, and Nomad does not know it.
    Absent,
    /// Its Nomad client has stopped answering.
    Down,
    /// It takes no new colony, and still has some.
    Draining,
    /// It takes no colony until that is lifted.
    Drained,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// One member.
#[derive(Serialize)]
pub struct Member {
    /// What `--on` takes.
    pub name: String,
    /// Whether it can be given colonies.
    pub health: Health,
    /// Why it last turned a colony down, if it has run none since.
    pub trouble: Option<String>,
    /// The ids of the colonies that it runs.
    pub colonies: Vec<String>,
    /// How many CPUs it has.
    pub cpus: usize,
    /// How many bytes of memory it has for colonies.
    pub memory: u64,
    /// How many of those are promised.
    pub memory_promised: u64,
}

impl Fleet {
    /// Each member, by name.
    pub fn members(&self) -> Result<Vec<Member>> {
        let nomad = self.nomad()?;
        let nodes = nomad.nodes()?;
        let live = Store::open(&self.folders)?.live()?;
        let mut members = Vec::new();
        for name in self.member_names() {
            let node = node_named(&nodes, &name);
            let own: Vec<_> = live
                .iter()
                .filter(|record| record.member.as_ref() == Some(&name))
                .collect();
            members.push(Member {
                health: health(node, own.len()),
                trouble: std::fs::read_to_string(self.trouble_file(&name)).ok(),
                colonies: own.iter().map(|record| record.id.clone()).collect(),
                cpus: node.map_or(0, Node::cpus),
                memory: node.map_or(0, Node::memory),
                memory_promised: own
                    .iter()
                    .map(|record| job::memory_for(record.memory))
                    .sum(),
                name,
            });
        }
        Ok(members)
    }

    /// Has a member take no new colony. Those that still run after `within` are stopped, and go on
    /// elsewhere.
    pub fn drain(&self, name: &str, within: Duration) -> Result<()> {
        self.for_each_node(name, |nomad, node| nomad.drain(node, Some(within)))
    }

    /// Has it take colonies again.
    pub fn lift_drain(&self, name: &str) -> Result<()> {
        self.for_each_node(name, |nomad, node| nomad.drain(node, None))
    }

    /// Refuses a member's key from now on. Its colonies go on elsewhere, as if it had died.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.check_is_member(name)?;
        std::fs::remove_file(self.member_file(name)).cannot("remove the member's certificate")?;
        let _ = std::fs::remove_file(self.trouble_file(name));

        // If Nomad goes on placing colonies there, the hub refuses them and places them again.
        let nomad = self.nomad()?;
        for node in nomad.nodes().unwrap_or_default() {
            if node.name == name {
                let _ = nomad.drain(&node, Some(Duration::ZERO));
            }
        }
        Ok(())
    }

    fn check_is_member(&self, name: &str) -> Result<()> {
        if !self.member_file(name).exists() {
            return Err(Error::usage(format_args!(
                "the fleet has no member {name}; `skep fleet status` lists them"
            )));
        }
        Ok(())
    }

    fn for_each_node(
        &self,
        name: &str,
        change: impl Fn(&Nomad, &Node) -> Result<()>,
    ) -> Result<()> {
        self.check_is_member(name)?;
        let nomad = self.nomad()?;
        let mut nodes = nomad.nodes()?;
        nodes.retain(|node| node.name == name);
        if nodes.is_empty() {
            return Err(Error::usage(format_args!(
                "{name} has not joined yet, or has long been down"
            )));
        }
        nodes.iter().try_for_each(|node| change(&nomad, node))
    }

    /// Fails unless some member of `place`, other than those to `avoid`, is ready and could hold a
    /// guest with this much `memory` if it ran nothing else.
    pub(crate) fn check_could_run(
        &self,
        nodes: &[Node],
        place: &Place,
        avoid: &[String],
        memory: u64,
    ) -> Result<()> {
        let mut names = self.member_names();
        if let Place::Member(name) = place {
            self.check_is_member(name)?;
            names = vec![name.clone()];
        }
        names.retain(|name| !avoid.contains(name));

        let candidates = names.iter().filter_map(|name| node_named(nodes, name));
        let ready = candidates.filter(|node| health(Some(node), 0) == Health::Ready);
        let Some(most) = ready.map(Node::memory).max() else {
            let who = match place {
                Place::Member(name) => format!("the member {name} is not"),
                _ => "no member of the fleet is".to_owned(),
            };
            return Err(Error::failed(format_args!(
                "{who} ready; see `skep fleet status`"
            )));
        };
        if job::memory_for(memory) > most {
            return Err(Error::usage(format_args!(
                "the colony needs {} MiB, and the largest member that is ready has {}; lower `colony.memory`",
                job::memory_for(memory) >> 20,
                most >> 20
            )));
        }
        Ok(())
    }
}

/// A machine that has joined twice has two nodes, of which the old one is down.
fn node_named<'a>(nodes: &'a [Node], name: &str) -> Option<&'a Node> {
    let named = nodes.iter().filter(|node| node.name == name);
    named.max_by_key(|node| node.is_up())
}

fn health(node: Option<&Node>, colonies: usize) -> Health {
    match node {
        None => Health::Absent,
        Some(node) if !node.is_up() => Health::Down,
        Some(node) if node.is_eligible() => Health::Ready,
        Some(_) if colonies > 0 => Health::Draining,
        Some(_) => Health::Drained,
    }
}
