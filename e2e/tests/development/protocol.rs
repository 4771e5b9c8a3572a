//! The agent's routes, through the data plane.

use std::fs;
use std::os::unix::fs::symlink;

use kbind_e2e::development::{Pod, Studio};
use kbind_e2e::gateway::{Client, answer};
use kbind_e2e::{Result, Value, ensure, eventually, http_client, items, json, scratch_dir, text};
use sha2::{Digest, Sha256};

use crate::{says, verbs};

fn files(all: &[(&str, &str)]) -> Value {
    all.iter()
        .map(|(path, content)| json!({"path": path, "content": content}))
        .collect()
}

/// An authoritative sync of files that are in order.
fn revision(number: u64, all: &[(&str, &str)]) -> Value {
    let bytes: String = all
        .iter()
        .flat_map(|(path, content)| [*path, "\0", *content, "\0"])
        .collect();
    let digest = format!("sha256:{:x}", Sha256::digest(bytes));
    json!({"files": files(all), "restart": "auto", "sourceRevision": number, "sourceDigest": digest})
}

async fn logs(app: &Client, words: &str) -> Result<String> {
    eventually(words, async || {
        let logs = text(&app.get("/log").await?.ok()?).to_owned();
        ensure!(logs.contains(words), "{logs}");
        Ok(logs)
    })
    .await
}

async fn pid_in(pod: &Pod, file: &str) -> Result<u32> {
    eventually(file, async || Ok(pod.read(file)?.trim().parse()?)).await
}

async fn is_gone(pid: u32) -> Result<()> {
    eventually("the end of a command's child", async || {
        ensure!(!fs::exists(format!("/proc/{pid}"))?);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_sync_that_is_refused_changes_nothing() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, copy, pod) = studio.develop("one").await?;
    let (app, outside) = (verbs(&studio, &copy).await?, scratch_dir("outside")?);
    fs::create_dir_all(pod.workspace.join("folder/cache"))?;
    app.post("/sync", revision(2, &[("a", "1"), ("folder/b", "2")]))
        .await?
        .ok()?;
    symlink(&outside, pod.workspace.join("link"))?;
    fs::write(outside.join("kept"), "")?;
    let with = |path: &str| json!({"files": files(&[("a", "changed"), (path, "x")]), "deletePaths": ["folder/b"]});
    let mut forged = revision(3, &[("a", "changed")]);
    forged["sourceDigest"] = "0".repeat(64).into();
    for (request, code, words) in [
        (with("../x"), 400, "within the workspace"),
        (with("x\\..\\..\\y"), 400, "within the workspace"),
        (with("/etc/x"), 400, "within the workspace"),
        (with(""), 400, "is empty"),
        (with("./a"), 400, "given twice"),
        (with("a/x"), 400, "both as a file and as a folder"),
        (
            with(".faros-workspace-manifest.json"),
            400,
            "the agent's own",
        ),
        (with("link/x"), 409, "symbolic link"),
        (with("link"), 409, "symbolic link"),
        (
            json!({"deletePaths": ["a", "link/kept"]}),
            409,
            "symbolic link",
        ),
        (with("folder"), 409, "is not a file"),
        (
            json!({"files": files(&[("a", &"x".repeat(17 << 20))])}),
            413,
            "larger than 16 MiB",
        ),
        (json!({"files": "a"}), 400, "not valid"),
        (json!({"files": [], "sourceRevision": 3}), 400, "or neither"),
        (revision(1, &[("a", "changed")]), 409, "at revision 2"),
        (revision(2, &[("a", "changed")]), 409, "at revision 2"),
        (
            revision(3, &[(".git/config", "")]),
            400,
            "no revision holds",
        ),
        (revision(3, &[("a", "\0")]), 400, "not text"),
        (forged, 409, "not that of the files"),
    ] {
        let refusal = app.post("/sync", request).await?;
        assert_eq!(refusal.code, code, "{words}: {}", refusal.body);
        says(text(&refusal.body), words);
        assert_eq!(
            app.get("/process").await?.ok()?["sourceRevision"],
            2,
            "{words}"
        );
    }
    assert_eq!(fs::read_dir(outside)?.count(), 1);
    for token in ["", "wrong"] {
        let direct = http_client()?.post(format!("http://{}:7070/restart", pod.address));
        assert_eq!(
            direct
                .header("x-sandbox-control-token", token)
                .send()
                .await?
                .status(),
            401
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_revision_replaces_the_last_and_a_failed_command_stays_pending() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, copy, pod) = studio.develop("one").await?;
    let app = verbs(&studio, &copy).await?;
    logs(&app, "has exited with the code").await?;
    let install = (
        "install.sh",
        "echo rewritten > deps.txt; echo made > made; echo lacking; test -e allowed",
    );
    let run = (
        "run.sh",
        "echo started on $PORT as $MOOD; env | grep FAROS_DEV; exec sleep 300",
    );
    let first = revision(1, &[("deps.txt", "a"), install, ("old/file", ""), run]);
    let failed = app.post("/sync", first.clone()).await?.ok()?;
    assert_eq!(
        failed["reloadError"],
        "`sh install.sh` exited with the code 1\nlacking"
    );
    let process = app.get("/process").await?.ok()?;
    assert_eq!(
        (&process["running"], &process["sourceRevision"]),
        (&json!(false), &Value::Null)
    );

    fs::write(pod.workspace.join("allowed"), "")?;
    let again = app.post("/sync", first.clone()).await?.ok()?;
    assert_eq!(
        [&again["changed"], &again["reloadRuns"], &again["restarted"]],
        [&json!([]), &json!(["sh install.sh"]), &json!(true)]
    );
    assert_eq!(pod.read("deps.txt")?, "a");
    assert_eq!(logs(&app, "started").await?, "started on 8080 as\n");
    let attempt = app.get("/process").await?.ok()?["attemptID"].take();
    assert_eq!(app.post("/sync", first).await?.ok()?["restarted"], false);

    let second = revision(2, &[("deps.txt", "a"), install, ("old", "now a file"), run]);
    let second = app.post("/sync", second).await?.ok()?;
    assert_eq!(
        [&second["changed"], &second["deleted"]],
        [&json!(["old"]), &json!(["old/file"])]
    );
    let process = app.get("/process").await?.ok()?;
    assert_eq!(
        [
            &process["attemptID"],
            &process["sourceRevision"],
            &process["port"]
        ],
        [&attempt, &json!(2), &json!("8080")]
    );
    assert_eq!(pod.read("made")?, "made\n");

    let quiet = app
        .post(
            "/sync",
            json!({"files": files(&[("deps.txt", "b")]), "restart": "none"}),
        )
        .await?
        .ok()?;
    assert_eq!(
        (&quiet["reloadRuns"], &quiet["restarted"]),
        (&Value::Null, &json!(false))
    );
    assert!(app.get("/process").await?.ok()?["sourceRevision"].is_null());

    for name in [
        "db_password",
        "KEY",
        "ssh_key",
        "FAROS_DEV_PORT",
        "1A",
        "A=B",
        "",
    ] {
        assert_eq!(
            app.post("/env", json!({"env": {name: "x", "MOOD": "wrong"}}))
                .await?
                .code,
            400,
            "{name}"
        );
    }
    app.post(
        "/env",
        json!({"env": {"MOOD": "fine", "MONKEY": ""}, "restart": true}),
    )
    .await?
    .ok()?;
    assert_eq!(logs(&app, "fine").await?, "started on 8080 as fine\n");
    Ok(())
}

#[tokio::test]
async fn the_workspace_changes_by_compare_and_swap_and_goes_back_to_a_checkpoint() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (_, copy, pod) = studio.develop("one").await?;
    let app = verbs(&studio, &copy).await?;
    let ask =
        async |operation: &str, body| app.post(&format!("/workspace/{operation}"), body).await;
    let edits = json!([{"op": "write", "path": "a", "content": "new"}, {"op": "delete", "path": "src"}, {"op": "write", "path": "c", "content": ""}]);
    let mutation = |at: &Value| json!({"expectedRevision": at["sourceRevision"], "expectedDigest": at["sourceDigest"], "operations": edits});
    assert_eq!(
        ask("checkpoint", json!({"action": "create"})).await?.code,
        409
    );
    let seeded = ask(
        "seed",
        json!({"files": files(&[("a", "old"), ("src/b", "b")])}),
    )
    .await?
    .ok()?;
    ask("checkpoint", json!({"action": "create", "id": "before"}))
        .await?
        .ok()?;
    let mutated = ask("mutate", mutation(&seeded)).await?.ok()?;
    assert_eq!(
        [&mutated["phase"], &mutated["sourceRevision"]],
        [&json!("Mutated"), &json!(2)]
    );
    assert_eq!(
        ask("mutate", mutation(&mutated)).await?.ok()?["phase"],
        "Unchanged"
    );

    let diff = ask("diff", json!({"checkpointID": "before"})).await?.ok()?;
    let changes: Vec<_> = items(&diff["changes"])
        .map(|it| [text(&it["path"]), text(&it["kind"])])
        .collect();
    assert_eq!(
        changes,
        [["a", "modified"], ["c", "added"], ["src/b", "deleted"]]
    );
    symlink("/etc/passwd", pod.workspace.join("link"))?;
    for (operation, body, code) in [
        ("mutate", mutation(&seeded), 409),
        ("read", json!({"paths": ["link"]}), 409),
        ("read", json!({"paths": ["../state"]}), 400),
        ("read", json!({"paths": ["a"], "maxBytes": 2}), 413),
        ("read", json!({"path": "a"}), 400),
        (
            "seed",
            json!({"files": files(&[("a", &"x".repeat(2 << 20))])}),
            413,
        ),
        (
            "checkpoint",
            json!({"action": "restore", "id": "../sessions"}),
            400,
        ),
        (
            "checkpoint",
            json!({"action": "restore", "id": "other"}),
            404,
        ),
        ("format", json!({}), 404),
    ] {
        assert_eq!(
            ask(operation, body.clone()).await?.code,
            code,
            "{operation} {body:.100}"
        );
    }
    assert_eq!(
        ask("read", json!({"paths": ["a"]})).await?.ok()?["files"][0]["content"],
        "new"
    );

    assert_eq!(
        ask("checkpoint", json!({"action": "restore", "id": "before"}))
            .await?
            .ok()?["sourceRevision"],
        3
    );
    let listed = app.get("/workspace/list?recursive=true").await?.ok()?;
    let entries: Vec<_> = items(&listed["entries"])
        .map(|it| [text(&it["path"]), text(&it["type"])])
        .collect();
    assert_eq!(
        entries,
        [
            ["a", "file"],
            ["link", "symlink"],
            ["src", "directory"],
            ["src/b", "file"]
        ]
    );
    assert_eq!(listed["sourceDigest"], seeded["sourceDigest"]);
    ask("checkpoint", json!({"action": "delete", "id": "before"}))
        .await?
        .ok()?;
    assert_eq!(
        ask("checkpoint", json!({"action": "list"})).await?.ok()?["checkpoints"],
        json!([])
    );
    Ok(())
}

#[tokio::test]
async fn a_command_runs_once_on_its_revision_and_is_stopped_with_its_children() -> Result<()> {
    let studio = Studio::open(json!({"dataPlane": {"components": {"app": {"exec": {"maxTimeoutSeconds": 100, "maxOutputBytes": 1000}}}}})).await?;
    let (_, copy, mut pod) = studio.develop("one").await?;
    let app = verbs(&studio, &copy).await?;
    let source = app.post("/sync", revision(1, &[("a", "")])).await?.ok()?;
    let start = async |key: &str, script: &str, more: Value| {
        let call = json!({"action": "start", "argv": ["sh", "-c", script], "sourceRevision": 1, "sourceDigest": source["sourceDigest"]});
        let request = app.request("POST", "/exec")?.header("idempotency-key", key);
        answer(request.json(&kbind_e2e::merged(call, more)).send().await?).await
    };
    let ask = async |action: &str, session: &Value| {
        app.post(
            "/exec",
            json!({"action": action, "sessionID": session["sessionID"]}),
        )
        .await
    };
    let end = async |session: Value| {
        eventually("its end", async || {
            let now = ask("poll", &session).await?.ok()?;
            ensure!(
                !["queued", "running"].contains(&text(&now["state"])),
                "{now}"
            );
            Ok(now)
        })
        .await
    };
    let count = "echo x >> count; env | grep -c -e FAROS -e PORT; exit 3";
    for _ in 0..2 {
        let ended = end(start("count", count, json!({})).await?.ok()?).await?;
        assert_eq!(
            [&ended["state"], &ended["exitCode"], &ended["stdout"]],
            [&json!("failed"), &json!(3), &json!("0\n")]
        );
    }
    for (key, more, code) in [
        ("count", json!({"workdir": "other"}), 409),
        ("", json!({}), 400),
        ("bad", json!({"timeoutSeconds": 101}), 400),
        ("bad", json!({"workdir": "../state"}), 400),
        ("bad", json!({"sourceDigest": ""}), 400),
        ("bad", json!({"argv": vec!["x"; 65]}), 400),
        ("bad", json!({"callerKey": "mine"}), 400),
    ] {
        assert_eq!(start(key, count, more.clone()).await?.code, code, "{more}");
    }
    let stale = end(start("stale", count, json!({"sourceRevision": 2}))
        .await?
        .ok()?)
    .await?;
    says(text(&stale["stderr"]), "does not hold this sourceRevision");
    assert_eq!(pod.read("count")?, "x\n");
    assert_eq!(
        ask("poll", &json!({"sessionID": "0".repeat(32)}))
            .await?
            .code,
        404
    );

    let loud = start(
        "loud",
        "setsid sleep 300 & echo $! > loud; yes",
        json!({"timeoutSeconds": 2}),
    )
    .await?
    .ok()?;
    let loud = end(loud).await?;
    assert_eq!(
        (
            text(&loud["state"]),
            text(&loud["stdout"]).len(),
            &loud["truncated"]
        ),
        ("timed_out", 1000, &json!(true))
    );
    is_gone(pid_in(&pod, "loud").await?).await?;
    let long = json!({"timeoutSeconds": 100});
    let hung = start("hung", "sleep 300 & echo $! > hung; wait", long.clone())
        .await?
        .ok()?;
    let pid = pid_in(&pod, "hung").await?;
    assert_eq!(ask("cancel", &hung).await?.ok()?["state"], "canceled");
    is_gone(pid).await?;

    let cut = "echo x >> count; echo $$ > cut; sleep 300";
    start("cut", cut, long.clone()).await?.ok()?;
    pid_in(&pod, "cut").await?;
    pod.restart().await?;
    assert_eq!(
        end(start("cut", cut, long).await?.ok()?).await?["state"],
        "failed"
    );
    assert_eq!(pod.read("count")?, "x\nx\n");
    Ok(())
}
