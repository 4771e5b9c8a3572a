//! Keeps a program from the service's files and token, and from the network.
//!
//! Landlock binds a thread and all that it starts, so each program is started by a thread of its
//! own. A kernel without Landlock leaves only the limits on resources.

use std::path::{Path, PathBuf};
use std::{env, io, thread};

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::process::{Child, Command};

use super::Limits;

const SYSTEM: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/usr",
    "/etc/ld.so.cache",
    "/dev/urandom",
];
const FOR_NETWORK: &[&str] = &[
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/pki",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
];
/// The largest file that it may write. Git keeps what it downloads in one.
const MAX_FILE: u64 = 2 * kbind_oci::MAX_BYTES as u64;

pub fn spawn(
    mut command: Command,
    program: &Path,
    home: &Path,
    is_online: bool,
    limits: Limits,
) -> io::Result<Child> {
    let runtime = tokio::runtime::Handle::current();
    let start = || {
        let _entered = runtime.enter();
        restrict(program, home, is_online).map_err(io::Error::other)?;
        command.spawn()
    };
    let child = thread::scope(|scope| scope.spawn(start).join());
    let child = child.map_err(|_| io::Error::other("its thread has ended"))??;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    // Go reserves far more address space than it uses, so the bound is on what is writable. The one
    // on CPU time ends a program that has outlived the service.
    for (resource, most) in [
        (Resource::Data, limits.memory_mib << 20),
        (Resource::Fsize, MAX_FILE),
        (Resource::Core, 0),
        (Resource::Cpu, 8 * limits.time.as_secs().max(1)),
    ] {
        if pid.is_some() {
            prlimit(
                pid,
                resource,
                Rlimit {
                    current: Some(most),
                    maximum: Some(most),
                },
            )?;
        }
    }
    Ok(child)
}

fn restrict(program: &Path, home: &Path, is_online: bool) -> Result<(), RulesetError> {
    const VERSION: ABI = ABI::V4;
    let mut readable: Vec<_> = SYSTEM
        .iter()
        .map(PathBuf::from)
        .chain([program.into()])
        .collect();
    let mut rules = Ruleset::default().handle_access(AccessFs::from_all(VERSION))?;
    if is_online {
        readable.extend(FOR_NETWORK.iter().map(PathBuf::from));
        readable.extend(
            ["SSL_CERT_FILE", "SSL_CERT_DIR"]
                .iter()
                .filter_map(env::var_os)
                .map(PathBuf::from),
        );
    } else {
        rules = rules.handle_access(AccessNet::from_all(VERSION))?;
    }
    let writable = [home, Path::new("/dev/null")];
    let rules = rules
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(VERSION)))?;
    rules
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(VERSION)))?
        .restrict_self()
        .map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Limits;
    use crate::Files;
    use crate::program::Program;

    #[tokio::test]
    async fn a_program_reads_its_own_folder_and_no_other() {
        let limits = Limits {
            time: Duration::from_mins(1),
            memory_mib: 512,
            is_confined: true,
        };
        let mut files = Files::default();
        files.insert("note", "text").unwrap();
        let other = Program::new("cat", files.clone(), limits).await.unwrap();
        let program = Program::new("cat", files, limits).await.unwrap();
        assert_eq!(program.run("", &["note"]).await.unwrap(), "text");
        let error = program.run("", &[other.path("note")]).await.unwrap_err().0;
        assert!(error.contains("Permission denied"), "{error}");
    }
}
