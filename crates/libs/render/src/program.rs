//! Running ytt, helm, cue and git on what users have written.
//!
//! A program gets a private folder, an empty environment, and limits on time, memory and output.

#[cfg(target_os = "linux")]
mod confine;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use kbind_oci::Scratch;
use kbind_text::shorten;
use prometheus::IntCounterVec;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::{Error, Files, Result, blocking, fail};

const MAX_OUTPUT: usize = 16 << 20;
const MAX_DIAGNOSTICS: usize = 1 << 20;
const MAX_MESSAGE: usize = 4096;

/// How many programs run at once, which bounds their memory. Those that download have places of their own.
static PLACES: [Semaphore; 2] = [Semaphore::const_new(6), Semaphore::const_new(4)];

static RUNS: LazyLock<prometheus::Result<IntCounterVec>> = LazyLock::new(|| {
    let help = "Runs of ytt, helm, cue and git";
    prometheus::register_int_counter_vec!("kbind_packages_program_runs_total", help, &["program"])
});

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    pub memory_mib: u64,
    /// It is `false` for a user's own machine, where a program may be a wrapper that needs their
    /// environment and their files.
    pub is_confined: bool,
}

/// One program, and the folder that it runs in. The folder goes with it.
pub struct Program {
    name: &'static str,
    folder: Scratch,
    limits: Limits,
    env: Vec<(OsString, OsString)>,
    is_online: bool,
    max_output: usize,
}

/// Ends a program with all that it has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Program {
    /// `files` are all that its folder has.
    pub async fn new(name: &'static str, files: Files, limits: Limits) -> Result<Self> {
        let folder = blocking(move || {
            let folder = Scratch::new().and_then(|folder| {
                files
                    .write_to(&folder.path().join("files"))
                    .map(|()| folder)
            });
            folder.map_err(|error| Error(format!("cannot write the files for {name}: {error}")))
        });
        Ok(Self {
            name,
            folder: folder.await?,
            limits,
            env: Vec::new(),
            is_online: false,
            max_output: MAX_OUTPUT,
        })
    }

    /// Lets it download, through the proxy and with the trusted roots that we have.
    pub fn online(mut self) -> Self {
        let is_passed = |name: &OsStr| {
            let name = name.to_string_lossy().to_uppercase();
            name.ends_with("_PROXY") || name.starts_with("SSL_CERT_")
        };
        self.env
            .extend(env::vars_os().filter(|(name, _)| is_passed(name)));
        Self {
            is_online: true,
            max_output: kbind_oci::MAX_BYTES,
            ..self
        }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Where one of its files is.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join("files").join(file)
    }

    /// Runs it in one of its folders, and gives what it prints.
    pub async fn run(&self, folder: &str, args: &[impl AsRef<OsStr>]) -> Result<Bytes> {
        let (
            name,
            Limits {
                time, memory_mib, ..
            },
        ) = (self.name, self.limits);
        RUNS.iter()
            .for_each(|runs| runs.with_label_values(&[name]).inc());
        let _place = PLACES[usize::from(self.is_online)].acquire().await;
        let mut child = self.spawn(folder, args).await?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ended = async {
            let printed = tokio::try_join!(
                read(name, stdout, self.max_output),
                read(name, stderr, MAX_DIAGNOSTICS)
            )?;
            Ok::<_, Error>((
                child
                    .wait()
                    .await
                    .map_err(|error| Error(error.to_string()))?,
                printed,
            ))
        };
        let Ok(ended) = tokio::time::timeout(time, ended).await else {
            return fail(format!(
                "{name} did not finish within {time:?}, and was stopped"
            ));
        };
        let (status, (stdout, stderr)) = ended?;
        group.0 = None;
        let stderr = String::from_utf8_lossy(&stderr);
        let stderr = stderr.replace(&*self.path("").to_string_lossy(), "");
        let is_out_of_memory = ["out of memory", "cannot allocate memory", "stack overflow"];
        match stderr.trim() {
            _ if status.success() => Ok(stdout.into()),
            text if text.contains("fatal error: ")
                && is_out_of_memory.iter().any(|it| text.contains(it)) =>
            {
                fail(format!(
                    "{name} needed more than {memory_mib} MiB of memory, and was stopped"
                ))
            }
            // Go's collector does not check every allocation of its own.
            text if text.starts_with("SIGSEGV") => fail(format!(
                "{name} has crashed, most likely since it needed more than {memory_mib} MiB of memory"
            )),
            "" => fail(format!("{name} ended with {status}")),
            text => fail(format!("{name} failed: {}", shorten(text, MAX_MESSAGE))),
        }
    }

    async fn spawn(&self, folder: &str, args: &[impl AsRef<OsStr>]) -> Result<Child> {
        let (name, limits, home) = (self.name, self.limits, self.folder.path().to_owned());
        let search = env::var_os("PATH").unwrap_or_default();
        let program = env::split_paths(&search)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file());
        let program = program.ok_or_else(|| Error(format!("the program {name} is not on PATH")))?;
        let mut command = Command::new(&program);
        if limits.is_confined {
            command
                .env_clear()
                .env("PATH", search)
                .env("HOME", &home)
                .env("TMPDIR", &home);
            command.env("GOMEMLIMIT", format!("{}MiB", limits.memory_mib / 2));
            // By default a short run spends a quarter of its time on collecting a heap of a few MiB.
            command.env("GOGC", "400");
        }
        command
            .args(args)
            .envs(self.env.clone())
            .env("KUBECONFIG", "/dev/null")
            .current_dir(self.path(folder));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.process_group(0).kill_on_drop(true);
        let is_online = self.is_online;
        let started = move || start(command, &program, &home, is_online, limits);
        blocking(move || started().map_err(|error| Error(format!("cannot start {name}: {error}"))))
            .await
    }
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn start(
    mut command: Command,
    program: &Path,
    home: &Path,
    is_online: bool,
    limits: Limits,
) -> io::Result<Child> {
    #[cfg(target_os = "linux")]
    if limits.is_confined {
        return confine::spawn(command, program, home, is_online, limits);
    }
    command.spawn()
}

async fn read(name: &str, pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let read = pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await;
        read.map_err(|error| Error(error.to_string()))?;
    }
    if bytes.len() > limit {
        return fail(format!(
            "{name} printed more than {} MiB, and was stopped",
            limit >> 20
        ));
    }
    Ok(bytes)
}
