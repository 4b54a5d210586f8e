//! The user that a session runs as.

use std::{fs, io, path::Path};

use rustix::process::{Gid, Uid, geteuid};

/// Another user than the executor's own.
#[derive(Clone)]
pub struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    name: String,
    home: String,
}

impl Account {
    /// Looks up a name or number; `None` if it is the executor's own. The files are read directly, because
    /// a static executor cannot load the C library's name services.
    pub fn find(user: &str) -> io::Result<Option<Self>> {
        if user.is_empty() {
            return Ok(None);
        }
        let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let listed =
            passwd
                .lines()
                .find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                    [name, _, uid, gid, _, home, ..] if [name, uid].contains(&user) => {
                        Some((uid.parse().ok()?, gid.parse().ok()?, name, home))
                    }
                    _ => None,
                });
        let unlisted = || {
            user.parse()
                .ok()
                .filter(|id| *id != u32::MAX)
                .map(|id| (id, id, user, "/"))
        };
        let refusal = |why| {
            io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("the user {user:?} {why}"),
            )
        };
        let (uid, gid, name, home) = listed
            .or_else(unlisted)
            .ok_or_else(|| refusal("does not exist"))?;
        if uid == geteuid().as_raw() {
            return Ok(None);
        } else if !geteuid().is_root() {
            return Err(refusal("needs an executor that runs as root"));
        }
        let groups = fs::read_to_string("/etc/group").unwrap_or_default();
        let groups =
            groups
                .lines()
                .filter_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                    [_, _, gid, members] if members.split(',').any(|member| member == name) => {
                        gid.parse().ok()
                    }
                    _ => None,
                });
        let (uid, gid, groups) = (
            Uid::from_raw(uid),
            Gid::from_raw(gid),
            groups.map(Gid::from_raw).collect(),
        );
        Ok(Some(Self {
            uid,
            gid,
            groups,
            name: name.to_owned(),
            home: home.to_owned(),
        }))
    }

    pub fn variables(&self) -> [(&str, &str); 3] {
        [
            ("HOME", &self.home),
            ("USER", &self.name),
            ("LOGNAME", &self.name),
        ]
    }

    pub fn own(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::lchown(path, Some(self.uid.as_raw()), Some(self.gid.as_raw()))
    }

    /// Turns the calling thread, and no other, into this user for good. It allocates nothing, and so also
    /// serves between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        rustix::thread::set_thread_groups(&self.groups)?;
        rustix::thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(rustix::thread::set_thread_res_uid(
            self.uid, self.uid, self.uid,
        )?)
    }
}
