//! `kbind dev`, `kbind exec`, `kbind call` and their tools in `kbind mcp`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use kbind_e2e::development::{Pod, Studio};
use kbind_e2e::sources::{self, Web, folder};
use kbind_e2e::{Process, Result, ensure, eventually, json, scratch_dir, text};

use crate::agent::Agent;
use crate::says;

const RUN: (&str, &str) = (
    "run.sh",
    "echo \"running with $(cat deps.txt)\"; exec sleep 300",
);

fn dev(studio: &Studio, project: &Path, flags: &[&str]) -> Result<Process> {
    let run = studio.kbind("dev", "one")?.arg(project).args(flags);
    Process::spawn(run.command(), scratch_dir("dev")?.join("log"))
}

async fn prints(dev: &Process, words: &str) -> Result<()> {
    eventually(words, async || {
        ensure!(dev.logs().contains(words), "{}", dev.logs());
        Ok(())
    })
    .await
}

async fn has(pod: &Pod, path: &str, content: Option<&str>) -> Result<()> {
    eventually(path, async || {
        ensure!(
            pod.read(path).ok().as_deref() == content,
            "{:?}",
            pod.read(path)
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn dev_follows_a_folder_and_tries_a_failed_reload_again() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (order, _, mut pod) = studio.develop("one").await?;
    let project = folder(&[
        RUN,
        (
            "install.sh",
            "echo installing; ! grep -q broken deps.txt || test -e mended",
        ),
        ("deps.txt", "first"),
        (".gitignore", "\u{feff}.env\r\nbuild/\r\n"),
        (".env", "KEY=1"),
        ("build/out", ""),
        ("node_modules/a", ""),
        ("src/old", "old"),
        ("stale", ""),
    ])?;
    // Three requests, of which none may be too large.
    let picture: Vec<u8> = (0..=255).cycle().take(7 << 20).collect();
    for name in ["a.png", "b.png", "c.png"] {
        fs::write(project.join(name), &picture)?;
    }
    symlink(project.join(".env"), project.join("link"))?;
    let first = dev(&studio, &project, &[])?;
    prints(&first, "running with first").await?;
    says(&first.logs(), "link is not sent: it is a symbolic link");
    assert!(fs::read(pod.workspace.join("c.png"))? == picture);
    for hidden in [".env", "build", "node_modules", "link"] {
        assert!(!pod.workspace.join(hidden).exists(), "{hidden}");
    }

    fs::remove_dir_all(project.join("src"))?;
    fs::write(project.join("src"), "a file now")?;
    has(&pod, "src", Some("a file now")).await?;
    prints(&first, "add --restart").await?;
    let inode = || anyhow::Ok(fs::metadata(pod.workspace.join("src"))?.ino());
    let watched = inode()?;
    fs::write(project.join("src"), "short")?;
    has(&pod, "src", Some("short")).await?;
    assert_eq!(inode()?, watched);
    fs::write(project.join("deps.txt"), "broken")?;
    prints(&first, "`sh install.sh` exited with the code 1").await?;
    fs::write(pod.workspace.join("mended"), "")?;
    prints(&first, "running with broken").await?;

    pod.restart().await?;
    fs::write(project.join("deps.txt"), "after a new pod")?;
    prints(&first, "running with after a new pod").await?;
    // A new pod has a new workspace if the Template mounts an emptyDir there.
    for lost in [".faros-workspace-manifest.json", "stale"] {
        fs::remove_file(pod.workspace.join(lost))?;
    }
    has(&pod, "stale", Some("")).await?;
    drop(first);
    fs::remove_file(project.join("stale"))?;
    let mut second = dev(&studio, &project, &["--restart"])?;
    prints(&second, "0 files changed, 1 deleted, restarted").await?;
    has(&pod, "stale", None).await?;
    has(&pod, "mended", Some("")).await?;

    order.delete().await?;
    order.gone().await?;
    fs::write(project.join("src"), "too late")?;
    assert_eq!(second.wait().await?.code(), Some(1));
    Ok(())
}

#[tokio::test]
async fn dev_starts_from_the_scaffold_and_refuses_what_would_leak_or_lose_files() -> Result<()> {
    let starter = folder(&[
        ("app/run.sh", "echo from the scaffold; exec sleep 300"),
        ("README.md", ""),
    ])?;
    sources::commit(&starter).await?;
    let server = Web::git(&starter).await?;
    let development = json!({
        "scaffold": {"repository": server.url("starter")}, "build": {"workflowPath": ".github/workflows/<b>.yaml"},
        "components": {"app": {"workspacePath": "app"}},
    });
    let studio = Studio::open(json!({"development": development})).await?;
    let (_, _, pod) = studio.develop("one").await?;
    let page = studio
        .world
        .caller("alice")?
        .get(&format!("/services/{}", studio.template.name()))
        .await?
        .ok()?;
    says(
        text(&page),
        "<code>.github/workflows/&#60;b&#62;.yaml</code>",
    );

    let project = scratch_dir("project")?.join("new");
    let mut running = dev(&studio, &project, &["--init"])?;
    prints(&running, "from the scaffold").await?;
    assert!(
        project.join("README.md").exists()
            && !project.join(".git").exists()
            && pod.read("README.md").is_err()
    );
    let moved = project.with_file_name("moved");
    fs::rename(&project, &moved)?;
    assert_eq!(running.wait().await?.code(), Some(1));
    pod.read("run.sh")?;

    let refusal = async |project: &Path, flags: &[&str]| {
        studio
            .kbind("dev", "one")?
            .arg(project)
            .args(flags)
            .fails()
            .await
    };
    says(&refusal(&moved, &["--init"]).await?, "is not empty");
    says(&refusal(&project, &[]).await?, "No such file");
    says(&refusal(&moved.join("app"), &[]).await?, "pass --replace");
    pod.read("run.sh")?;
    let replacing = dev(&studio, &moved.join("app"), &["--replace"])?;
    prints(&replacing, "1 deleted").await?;
    drop(replacing);
    says(
        &refusal(Path::new("/"), &[]).await?,
        "holds your home folder",
    );
    fs::write(moved.join(".gitignore"), b"# caf\xe9\n.env\n")?;
    says(&refusal(&moved, &[]).await?, "Save it as UTF-8");
    studio
        .template
        .patch(json!({"spec": {"development": {"scaffold": {"repository": starter}}}}))
        .await?;
    let path = format!("/api/catalog/{}", studio.template.name());
    studio
        .world
        .caller("alice")?
        .until(&path, |it| {
            it["development"]["scaffold"]["repository"] == json!(starter)
        })
        .await?;
    says(&refusal(&project, &["--init"]).await?, "not allowed");
    Ok(())
}

#[tokio::test]
async fn exec_and_call_give_the_output_and_the_exit_code() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, _, _pod) = studio.develop("one").await?;
    let exec =
        async |arguments: &[&str]| studio.kbind("exec", "one")?.args(arguments).output().await;
    let ended = exec(&[
        "--",
        "sh",
        "-c",
        "echo \"$0\"; echo err >&2; exit 7",
        "$(not) run",
    ])
    .await?;
    assert_eq!(
        (ended.code, &*ended.stdout, &*ended.stderr),
        (Some(7), "$(not) run\n", "err\n")
    );
    for (arguments, code, words) in [
        (
            &["--", "no-such-program"][..],
            127,
            "cannot run no-such-program",
        ),
        (&["--seconds=1", "--", "sleep", "300"], 124, "time limit"),
        (&["-w", "nowhere", "--", "true"], 1, "no folder nowhere"),
        (
            &["-c", "db", "--", "true"],
            1,
            "does not offer the verb db/exec",
        ),
    ] {
        let ended = exec(arguments).await?;
        assert_eq!(ended.code, Some(code), "{ended:?}");
        says(&ended.stderr, words);
    }
    let call = |verb: &str| Ok::<_, anyhow::Error>(studio.kbind("call", "one")?.arg(verb));
    assert_eq!(call("status")?.json().await?["phase"], "Ready");
    assert_eq!(call("app/restart")?.json().await?["restarted"], true);
    let seed = json!({"files": [{"path": "a", "content": ""}]}).to_string();
    assert_eq!(
        call("workspace/seed")?.stdin(seed).json().await?["changed"],
        json!(["a"])
    );
    says(
        &call("shell")?.fails().await?,
        "It offers: app/env, app/exec",
    );
    says(
        &call("log")?.stdin(vec![b'x'; 20 << 20]).fails().await?,
        "takes GET, and not POST",
    );
    says(
        &call("sync")?.stdin(vec![b' '; 20 << 20]).fails().await?,
        "larger than 16 MiB",
    );
    let carol = studio.world.user("carol").await?;
    let target = format!("{}/one", studio.template.name());
    says(
        &carol.kbind(["call", &target, "status"])?.fails().await?,
        "neither you nor a team of yours",
    );
    Ok(())
}

#[tokio::test]
async fn an_agent_syncs_runs_a_command_and_reads_the_logs() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, _, pod) = studio.develop("one").await?;
    fs::write(pod.workspace.join("a"), "")?;
    let agent = Agent::start(studio.alice.kbind(["mcp", "-n", &studio.namespace])?).await?;
    let with = |more| {
        kbind_e2e::merged(
            json!({"template": studio.template.name(), "name": "one"}),
            more,
        )
    };
    let files = [RUN, ("install.sh", ""), ("deps.txt", "an agent's")]
        .map(|(path, content)| json!({"path": path, "content": content}));
    let synced = agent
        .ok(
            "dev_sync",
            with(json!({"files": files, "delete_paths": ["a"]})),
        )
        .await?;
    assert_eq!(
        synced["components"]["app"]["reloadRuns"],
        json!(["sh install.sh"])
    );
    let ran = agent
        .ok("dev_exec", with(json!({"argv": ["cat", "deps.txt", "a"]})))
        .await?;
    assert_eq!(
        [&ran["stdout"], &ran["exitCode"]],
        [&json!("an agent's"), &json!(1)]
    );
    assert_eq!(
        agent.ok("dev_restart", with(json!({}))).await?["restarted"],
        true
    );
    eventually("the logs", async || {
        let logs = agent.ok("dev_logs", with(json!({"max_bytes": 8}))).await?;
        ensure!(
            logs == json!({"logs": "agent's\n", "truncated": true}),
            "{logs}"
        );
        Ok(())
    })
    .await?;
    says(
        &agent
            .fails("dev_sync", with(json!({"delete_paths": ["../a"]})))
            .await?,
        "within the workspace",
    );
    Ok(())
}
