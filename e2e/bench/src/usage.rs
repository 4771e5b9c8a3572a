//! What a process uses, as Linux tells it.

use std::{
    collections::{HashMap, HashSet},
    fs,
    time::Duration,
};

use kbind_e2e::{Context, Result, Service, bail, ensure};

/// The unit of the times in `/proc` on every architecture that we build for.
const TICK: Duration = Duration::from_millis(10);

/// A process.
#[derive(Clone, Copy)]
pub struct Usage(pub u32);

impl Usage {
    pub fn of(service: &mut Service) -> Result<Self> {
        Ok(Self(service.process()?.id()))
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("reading {path}"))
    }

    /// User and system time.
    pub fn cpu(self) -> Result<Duration> {
        let stat = self.read("stat")?;
        let (_, fields) = stat.rsplit_once(") ").context("no process name")?;
        let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    /// Begins to count its CPU time in nanoseconds, for work that takes only a few ticks.
    pub fn start_clock(self) -> Result<CpuClock> {
        Ok(CpuClock {
            process: self,
            before: self.thread_times()?,
        })
    }

    /// How many nanoseconds each thread has run, by its ID.
    fn thread_times(self) -> Result<HashMap<String, u64>> {
        let mut times = HashMap::new();
        for entry in fs::read_dir(format!("/proc/{}/task", self.0))? {
            let thread = entry?.file_name().display().to_string();
            // A thread may end between the two reads.
            if let Ok(stat) = self.read(&format!("task/{thread}/schedstat")) {
                times.insert(thread, stat.split(' ').next().unwrap_or_default().parse()?);
            }
        }
        // Only a process that still runs has a peak, and one that has ended would seem to be quiet.
        self.peak_mib()?;
        ensure!(
            times.values().any(|time| *time > 0),
            "this kernel has no /proc/PID/schedstat"
        );
        Ok(times)
    }

    /// The largest resident size so far, the program's own pages included.
    pub fn peak_mib(self) -> Result<f64> {
        let status = self.read("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line
            .context("the process has ended")?
            .trim_end_matches("kB");
        Ok(kib.trim().parse::<f64>()? / 1024.0)
    }

    /// Its established TCP connections to the server at this URL.
    pub fn connections_to(self, server: &str) -> Result<usize> {
        let port = url::Url::parse(server)?.port().context("no port")?;
        let own: HashSet<_> = fs::read_dir(format!("/proc/{}/fd", self.0))?
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .map(|target| target.display().to_string())
            .collect();
        let is_one = |line: &&str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            matches!(fields[..], [_, _, remote, "01", _, _, _, _, _, inode, ..]
                if remote.ends_with(&format!(":{port:04X}")) && own.contains(&format!("socket:[{inode}]")))
        };
        Ok(self.read("net/tcp")?.lines().filter(is_one).count())
    }

    /// Waits until it has nothing to do, which asks nothing of the program itself.
    pub async fn idle(self) -> Result<()> {
        for _ in 0..300 {
            let before = self.cpu()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.cpu()? <= before + 4 * TICK {
                return Ok(());
            }
        }
        bail!("process {} was busy for ten minutes", self.0)
    }
}

/// The CPU time of a process since [`Usage::start_clock`], without that of threads that have ended.
pub struct CpuClock {
    process: Usage,
    before: HashMap<String, u64>,
}

impl CpuClock {
    pub fn elapsed(&self) -> Result<Duration> {
        let threads = self.process.thread_times()?.into_iter();
        let since = |(thread, now): (String, u64)| {
            now.saturating_sub(*self.before.get(&thread).unwrap_or(&0))
        };
        Ok(Duration::from_nanos(threads.map(since).sum()))
    }
}

pub fn machine() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name"));
    let model = model.unwrap_or(std::env::consts::ARCH);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!(
        "{cores} cores, {}",
        model.trim_start_matches(['\t', ':', ' '])
    )
}

pub fn load_average() -> String {
    let all = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    all.split(' ').next().unwrap_or_default().to_owned()
}
