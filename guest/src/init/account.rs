//! The user that commands run as: found in the image or added to it, with a home and `sudo`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::rewrite::{append, read, replace};
use super::{Context, root, trust};

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
const SUDOERS: &str = "/etc/sudoers.d/skep";
/// Lower ids are for the system's own accounts.
const FIRST_ID: u32 = 1000;
/// By convention, the home of an account that is to have none.
const NO_HOME: &str = "/nonexistent";

/// A user of the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    /// Every group that the user is in.
    groups: Vec<Gid>,
    pub home: String,
}

impl Account {
    pub(super) fn root() -> Self {
        Self {
            name: "root".to_owned(),
            uid: Uid::ROOT,
            gid: Gid::ROOT,
            groups: Vec::new(),
            home: "/root".to_owned(),
        }
    }

    /// Gets the account of `user` ready, who is given by name or id. `None` is root.
    pub(super) fn prepare(user: Option<&str>) -> io::Result<Self> {
        root::make_folder("/root")?;
        let account = match user {
            None | Some("root" | "0") => Self::root(),
            Some(user) => {
                Self::find_or_add(user).context(format_args!("set up the user {user}"))?
            }
        };
        account.configure_sudo()?;
        Ok(account)
    }

    /// Makes this thread the user's. It makes system calls only, so it is safe after a fork.
    pub fn assume(&self) -> Result<(), Errno> {
        if self.uid.is_root() {
            return Ok(());
        }
        set_thread_groups(&self.groups)?;
        set_thread_gid(self.gid)?;
        set_thread_uid(self.uid)
    }

    /// Makes the user the owner of `path`.
    pub(super) fn own(&self, path: &str) -> io::Result<()> {
        if self.uid.is_root() {
            return Ok(());
        }
        chown(path, Some(self.uid.as_raw()), Some(self.gid.as_raw()))
            .context(format_args!("give {path} to {}", self.name))
    }

    fn find_or_add(user: &str) -> io::Result<Self> {
        let tables = Tables {
            users: read(PASSWD),
            groups: read(GROUP),
        };
        let mut account = match tables.find(user) {
            Some(account) => account,
            None => tables.add(user)?,
        };
        account.make_home()?;
        Ok(account)
    }

    /// A system's account often has a home that is not its own, such as `/`. It gets another.
    fn make_home(&mut self) -> io::Result<()> {
        let is_usable = match fs::metadata(&self.home) {
            Ok(home) if home.is_dir() && home.uid() == self.uid.as_raw() => return Ok(()),
            Ok(_) => false,
            Err(_) => self.home.starts_with('/') && self.home != NO_HOME,
        };
        if !is_usable {
            self.home = format!("/home/{}", self.name);
        }
        root::make_folder(&self.home)?;
        self.own(&self.home)
    }

    /// Lets the user run anything through `sudo`, which then keeps the variables that name the CA.
    fn configure_sudo(&self) -> io::Result<()> {
        let kept = Vec::from_iter(trust::file_variables().chain([trust::JAVA_OPTIONS])).join(" ");
        let mut rules = format!("Defaults env_keep += \"{kept}\"\n");
        if !self.uid.is_root() {
            rules += &format!("#{} ALL=(ALL:ALL) NOPASSWD: ALL\n", self.uid.as_raw());
        } else if !Path::new("/etc/sudoers.d").is_dir() {
            return Ok(());
        }
        if read(SUDOERS) == rules {
            return Ok(());
        }
        replace(SUDOERS, &rules)?;
        fs::set_permissions(SUDOERS, Permissions::from_mode(0o440))
    }
}

/// The text of `/etc/passwd` and `/etc/group`.
struct Tables {
    users: String,
    groups: String,
}

impl Tables {
    fn find(&self, user: &str) -> Option<Account> {
        let wanted_id = parse_id(user);
        let entry = entries(&self.users).find(|entry| match wanted_id {
            Some(id) => entry.id == id,
            None => entry.name == user,
        })?;
        let [gid, _full_name, home, ..] = entry.rest[..] else {
            return None;
        };
        Some(self.account(entry.name, entry.id, parse_id(gid)?, home))
    }

    /// Writes the entries for a `user` that the tables lack.
    fn add(&self, user: &str) -> io::Result<Account> {
        let account = self.new_account(user);
        let Account { name, home, .. } = &account;
        let uid = account.uid.as_raw();
        let gid = account.gid.as_raw();
        if !entries(&self.groups).any(|group| group.id == gid) {
            append(GROUP, &format!("{name}:x:{gid}:\n"))?;
        }

        let shell = if Path::new("/bin/bash").exists() {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        // With `*` for a password, PAM looks for no entry in /etc/shadow.
        append(PASSWD, &format!("{name}:*:{uid}:{gid}::{home}:{shell}\n"))?;
        Ok(account)
    }

    /// A name gets the first free id, and an id gets a name such as `user1234`.
    fn new_account(&self, user: &str) -> Account {
        let (name, uid) = match parse_id(user) {
            Some(id) => (format!("user{id}"), id),
            None => (user.to_owned(), self.free_id()),
        };
        let gid = match entries(&self.groups).find(|group| group.name == name) {
            Some(group) => group.id,
            None => uid,
        };
        self.account(&name, uid, gid, &format!("/home/{name}"))
    }

    /// An id that neither a user nor a group has.
    fn free_id(&self) -> u32 {
        let all = entries(&self.users).chain(entries(&self.groups));
        let taken = Vec::from_iter(all.map(|entry| entry.id));
        let mut id = FIRST_ID;
        while taken.contains(&id) {
            id += 1;
        }
        id
    }

    fn account(&self, name: &str, uid: u32, gid: u32, home: &str) -> Account {
        let mut groups = vec![Gid::from_raw(gid)];
        for group in entries(&self.groups) {
            let members = group.rest.first().unwrap_or(&"");
            if group.id != gid && members.split(',').any(|member| member == name) {
                groups.push(Gid::from_raw(group.id));
            }
        }
        Account {
            name: name.to_owned(),
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups,
            home: home.to_owned(),
        }
    }
}

/// A line of either table.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    /// The fields after the id.
    rest: Vec<&'a str>,
}

/// The lines of `table` that are well formed.
fn entries(table: &str) -> impl Iterator<Item = Entry<'_>> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        let _password = fields.next()?;
        let id = parse_id(fields.next()?)?;
        let rest = fields.collect();
        Some(Entry { name, id, rest })
    })
}

/// The highest number is no id: system calls take it to mean "leave as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables() -> Tables {
        Tables {
            users: "root:x:0:0::/root:/bin/sh\nbroken\nodd:x:4294967295:0::/:\n\
                    node:x:1000:100:Node:/home/node:/bin/sh"
                .to_owned(),
            groups: "users:x:100:node\nvideo:x:44:other,node\ndocker:x:1001:nodes\n".to_owned(),
        }
    }

    /// The name, the user's id, and then the groups' ids.
    fn shown(account: &Account) -> String {
        let groups = Vec::from_iter(account.groups.iter().map(|gid| gid.as_raw()));
        format!("{} {} {groups:?}", account.name, account.uid.as_raw())
    }

    #[test]
    fn an_images_user_is_found_by_name_or_id_with_their_groups() {
        for user in ["node", "1000"] {
            let account = tables().find(user).unwrap();
            assert_eq!(shown(&account), "node 1000 [100, 44]");
            assert_eq!(account.home, "/home/node");
        }
    }

    #[test]
    fn a_malformed_line_is_no_user() {
        assert_eq!(tables().find("broken"), None);
        assert_eq!(tables().find("odd"), None);
    }

    #[test]
    fn a_new_user_takes_no_id_or_group_name_that_is_in_use() {
        for (user, expected) in [
            ("app", "app 1002 [1002]"),
            ("docker", "docker 1002 [1001]"),
            ("501", "user501 501 [501]"),
        ] {
            assert_eq!(shown(&tables().new_account(user)), expected);
        }
    }
}
