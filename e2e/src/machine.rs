//! What a test takes from the machine: binaries, fixtures, ports, names and disk.

use std::{
    env,
    io::Write,
    net::{Ipv4Addr, TcpStream, UdpSocket},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

/// A failed test poisons no one: the others go on with what it left.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let e2e = Path::new(env!("CARGO_MANIFEST_DIR"));
    e2e.parent().unwrap_or(e2e)
}

/// One of our built binaries, from `KBIND_BIN_DIR` or else from beside the running test.
pub fn binary(name: &str) -> Result<PathBuf> {
    let exe = env::current_exe()?;
    let given = env::var_os("KBIND_BIN_DIR").map(PathBuf::from);
    let built = exe.ancestors().skip(1).take(2).map(Path::to_path_buf);
    let mut candidates = given.into_iter().chain(built).map(|dir| dir.join(name));
    candidates
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: run `cargo build --workspace`"))
}

/// Names the running test as skipped. Under `CI=true` that is a failure.
pub fn skip(reason: &str) -> Result<()> {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    ensure!(
        !env::var("CI").is_ok_and(|ci| ci == "true"),
        "{test} may not be skipped in CI: {reason}"
    );
    let line = format!("SKIPPED {test}: {reason}\n");
    // The test runner would swallow `eprintln!` from a test that passes.
    write!(std::io::stderr(), "\n{line}")?;
    // hack/test repeats the lines of this file at its end.
    if let Some(list) = env::var_os("KBIND_SKIPPED") {
        let mut list = std::fs::File::options().append(true).open(list)?;
        list.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// The folder of third-party files, or `None` after naming the test as skipped.
pub fn fixtures() -> Result<Option<PathBuf>> {
    let Some(dir) = env::var_os("KBIND_FIXTURES").map(PathBuf::from) else {
        skip("KBIND_FIXTURES is not set")?;
        return Ok(None);
    };
    ensure!(
        dir.join("corpus").is_dir(),
        "KBIND_FIXTURES is {}, which has no corpus/",
        dir.display()
    );
    Ok(Some(dir))
}

/// A DNS label that starts with `prefix` and that no other test uses.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let salt: String = std::iter::repeat_with(fastrand::lowercase)
        .take(3)
        .collect();
    format!("{prefix}-{salt}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A loopback TCP port that stays ours, even while nothing listens on it.
///
/// It lies below the range that the kernel hands out, and holding the UDP port of the same number
/// tells other test binaries that it is taken.
pub fn free_port() -> Result<u16> {
    static HELD: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    for _ in 0..1000 {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000));
        if let Ok(claim) = UdpSocket::bind(address)
            && TcpStream::connect(address).is_err()
        {
            lock(&HELD).push(claim);
            return Ok(address.1);
        }
    }
    bail!("no free port between 20000 and 32000")
}

/// A new folder that is removed when this process ends.
pub fn scratch_dir(prefix: &str) -> Result<PathBuf> {
    static ROOT: Mutex<Option<(PathBuf, Option<Child>)>> = Mutex::new(None);
    let mut root = lock(&ROOT);
    let (root, _) = match &mut *root {
        Some(root) => root,
        none => none.insert(scratch_root()?),
    };
    let dir = root.join(unique(prefix));
    std::fs::create_dir(&dir)?;
    Ok(dir)
}

fn scratch_root() -> Result<(PathBuf, Option<Child>)> {
    let root = tempfile::Builder::new()
        .prefix("kbind-")
        // It holds admin tokens.
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir()?
        .keep();
    if env::var_os("KBIND_KEEP").is_some() {
        writeln!(std::io::stderr(), "keeping files in {}", root.display())?;
        return Ok((root, None));
    }
    // Its input closes when we end. A second try catches what a dying server still wrote.
    let janitor = Command::new("sh")
        .args([
            "-c",
            r#"read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#,
        ])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok((root, Some(janitor)))
}

/// A client for plain HTTP on loopback. It follows no redirect and uses no proxy.
pub fn http_client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_mins(1))
        .build()?)
}

/// Requires that a committed file has this content. With `KBIND_UPDATE=1`, writes it.
pub fn generated(path: &str, content: &str) -> Result<()> {
    let file = repository().join(path);
    if std::fs::read_to_string(&file).is_ok_and(|committed| committed == content) {
        return Ok(());
    }
    ensure!(
        env::var_os("KBIND_UPDATE").is_some(),
        "{path} is out of date: run hack/generate"
    );
    Ok(std::fs::write(file, content)?)
}

/// Whether the long form of the suite was asked for, with `KBIND_FAULTS=full`.
pub fn is_full() -> Result<bool> {
    match env::var("KBIND_FAULTS").unwrap_or_default().as_str() {
        "" => Ok(false),
        "full" => Ok(true),
        other => bail!("KBIND_FAULTS is {other:?}, and can only be \"full\""),
    }
}

/// The folders of the corpus, each with a CRD and an object of it, for a test that is slow for each.
/// Short of the [long form](is_full), those are the largest schema and every fourth.
pub fn corpus_sample(fixtures: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(fixtures.join("corpus"))?;
    let mut folders = entries
        .map(|it| Ok(it?.path()))
        .collect::<Result<Vec<_>>>()?;
    folders.retain(|it| it.is_dir());
    folders.sort();
    ensure!(folders.len() >= 16, "the corpus is not whole");
    let (step, all) = (
        if is_full()? { 1 } else { 4 },
        folders.into_iter().enumerate(),
    );
    let sample =
        all.filter(|(at, it)| at % step == 0 || it.ends_with("prometheuses.monitoring.coreos.com"));
    Ok(sample.map(|(_, folder)| folder).collect())
}
