//! The way of a saved file through `kbind dev` and the tunnel into the agent's workspace.

use std::fs;
use std::time::{Duration, Instant};

use kbind_e2e::development::Studio;
use kbind_e2e::{Process, Result, TIMEOUT, ensure, json, scratch_dir};
use tokio::time::sleep;

use crate::Flags;
use crate::report::{Samples, Target, judge, note};

pub async fn run(flags: &Flags) -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, _, pod) = studio.develop("one").await?;
    let (project, count) = (scratch_dir("project")?, flags.count(2000));
    let name = |index: usize| format!("part{}/file{index}.js", index / 20);
    for index in 0..count {
        fs::create_dir_all(project.join(format!("part{}", index / 20)))?;
        fs::write(
            project.join(name(index)),
            format!("// {index}\n").repeat(500),
        )?;
    }
    let save = async |path: &str, content: &str| {
        let began = Instant::now();
        fs::write(project.join(path), content)?;
        while pod.read(path).ok().as_deref() != Some(content) {
            ensure!(began.elapsed() < TIMEOUT, "{path} has not arrived");
            sleep(Duration::from_millis(2)).await;
        }
        Ok(began.elapsed())
    };
    let dev = studio.kbind("dev", "one")?.arg(&project);
    let _dev = Process::spawn(dev.command(), scratch_dir("dev")?.join("log"))?;
    let first = save("run.sh", "exec sleep 600").await?;
    note(
        &format!("from the start to {count} files sent"),
        format!("{first:.2?}"),
    );
    let mut samples = Samples::default();
    for round in 0..50 {
        // A save falls anywhere between two looks at the folder.
        sleep(Duration::from_millis(300 + 7 * round as u64)).await;
        samples
            .0
            .push(save(&name(round * 37 % count), &format!("// saved {round}")).await?);
    }
    note("from a save to the file in the workspace", &samples);
    judge(
        "the slowest save",
        samples.percentile(100) / 1000.0,
        "s",
        Target::AtMost(1.0),
    );
    Ok(())
}
