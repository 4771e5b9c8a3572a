//! Development mode in real pods: the example `node-app`, and faros's own Templates unchanged.

use std::fs;
use std::time::{Duration, Instant};

use kbind_e2e::sources::folder;
use kbind_e2e::{
    Object, Process, Result, Run, Value, ensure, eventually, eventually_within, fixtures, items,
    json, repository, scratch_dir, text,
};

use crate::agent::Agent;
use crate::tunnel::Story;

/// hack/pods makes it from this machine's Node.js.
pub const IMAGE: &str = "localhost/node:local";

struct Instance<'a> {
    story: &'a Story<'a>,
    object: Object,
    target: String,
}

impl<'a> Instance<'a> {
    async fn order(story: &'a Story<'a>, kind: &str, name: &str, spec: Value) -> Result<Self> {
        if spec["farosMode"] == "development" {
            story.volume(&format!("{name}-workspace"), "5Gi").await?;
            story.volume(&format!("{name}-state"), "1Gi").await?;
        }
        let metadata = json!({"name": name, "namespace": "shop"});
        let order = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
        let object = story.consumer.create(&order).await?;
        object.ready().await?;
        Ok(Self {
            story,
            object,
            target: format!("{kind}/{name}"),
        })
    }

    fn kbind(&self, command: &str) -> Result<Run> {
        self.story.kbind("bob", [command, &self.target, "-n=shop"])
    }

    async fn call(&self, verb: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.kbind("call")?.arg(verb).stdin(body).json().await
    }

    async fn answers(&self, verb: &str, words: &str) -> Result<()> {
        eventually(words, async || {
            let answer = self.kbind("call")?.arg(verb).ok().await?;
            ensure!(answer.contains(words), "{answer}");
            Ok(())
        })
        .await
    }
}

fn package(script: &str) -> String {
    json!({"name": "app", "scripts": {"dev": script, "postinstall": "echo has installed"}})
        .to_string()
}

async fn from_a_folder_to_a_live_change(story: &Story<'_>) -> Result<()> {
    story
        .offer(&fs::read_to_string(
            repository().join("docs/examples/node-app.yaml"),
        )?)
        .await?;
    let app = Instance::order(
        story,
        "NodeApp",
        "hello",
        json!({"farosMode": "development"}),
    )
    .await?;
    let server = |text: &str| {
        format!(
            "require('http').createServer((_, it) => it.end('{text}')).listen(process.env.PORT)"
        )
    };
    let project = folder(&[
        ("package.json", &package("node --watch server.js")),
        ("server.js", &server("Hello")),
    ])?;
    for index in 0..2000 {
        fs::write(
            project.join(format!("file{index}.js")),
            "// filler\n".repeat(400),
        )?;
    }
    let dev = Process::spawn(
        app.kbind("dev")?.arg(&project).command(),
        scratch_dir("dev")?.join("log"),
    )?;
    let prints = async |words: &str, times: usize| {
        eventually(words, async || {
            ensure!(dev.logs().matches(words).count() >= times, "{}", dev.logs());
            Ok(())
        })
        .await
    };
    app.answers("preview", "Hello").await?;
    prints("restarted", 1).await?;
    for (saves, text) in [(1, "Again"), (2, "Goodbye")] {
        // Node begins to watch a moment after it has loaded a file.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let began = Instant::now();
        fs::write(project.join("server.js"), server(text))?;
        prints("1 file changed", saves).await?;
        eprintln!(
            "a save was in the pod after at most {:.1?}",
            began.elapsed()
        );
        app.answers("preview", text).await?;
    }

    fs::write(project.join("package.json"), "{")?;
    prints(
        "`npm install --no-audit --no-fund` exited with the code 1",
        1,
    )
    .await?;
    app.answers("preview", "Goodbye").await?;
    fs::write(
        project.join("package.json"),
        package("echo mended && node server.js"),
    )?;
    prints("\nmended\n", 1).await?;

    through_the_proxy(story, &app).await?;
    app.object.delete().await
}

/// A program reaches the same verbs with no link.
async fn through_the_proxy(story: &Story<'_>, app: &Instance<'_>) -> Result<()> {
    let is_its = |it: &Value| it["spec"]["exportName"] == "node-app";
    let (grant, url) = (
        story.provider.find("grants.iam.kbind.io", is_its).await?,
        &story.front.url,
    );
    let root = reqwest::Certificate::from_pem(&fs::read(&story.front.ca_file)?)?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([root])
        .build()?;
    let ask = client
        .post(format!("{url}/api/grants/{}/tunnel", grant.name()))
        .json(&Value::Null);
    let token: Value = ask
        .bearer_auth(story.provider.user_token("bob")?)
        .send()
        .await?
        .json()
        .await?;
    let namespace = app.object.get().await?["status"]["runtimeNamespace"].take();
    let preview = format!(
        "{url}/dataplane/namespaces/{}/nodeapps/hello/preview",
        text(&namespace)
    );
    eventually("the app", async || {
        let answer = client
            .get(&preview)
            .bearer_auth(text(&token["token"]))
            .send()
            .await?
            .text()
            .await?;
        ensure!(answer == "Goodbye", "{answer}");
        Ok(())
    })
    .await
}

async fn each_verb_of_the_worker(story: &Story<'_>, yaml: &str) -> Result<()> {
    story.offer(yaml).await?;
    let spec = json!({"name": "mailer", "farosMode": "development", "replicas": 3, "env": {"QUEUE": "mail"}});
    let worker = Instance::order(story, "Worker", "mailer", spec).await?;
    assert_eq!(worker.call("status", &Value::Null).await?["ready"], 1);
    let files = json!([{"path": "package.json", "content": package("echo reads $QUEUE $MOOD && sleep 3600")}]);
    let synced = worker
        .call("worker/sync", &json!({"files": files, "restart": "auto"}))
        .await?;
    assert_eq!(
        [&synced["reloadError"], &synced["restarted"]],
        [&Value::Null, &json!(true)]
    );
    worker.answers("worker/log", "reads mail\n").await?;
    worker
        .call("worker/env", &json!({"env": {"MOOD": "gladly"}}))
        .await?;
    worker.call("worker/restart", &Value::Null).await?;
    worker.answers("worker/log", "reads mail gladly\n").await?;
    assert_eq!(
        worker.call("worker/process", &Value::Null).await?["running"],
        true
    );
    worker.object.delete().await
}

async fn each_verb_of_the_sandbox_and_its_end(story: &Story<'_>, yaml: &str) -> Result<()> {
    let template = story.offer(yaml).await?;
    let order = |name, mode| {
        Instance::order(
            story,
            "CodingSandbox",
            name,
            json!({"name": name, "farosMode": mode}),
        )
    };
    let (sandbox, live) =
        tokio::try_join!(order("try", "development"), order("live", "production"))?;
    let status = sandbox.call("status", &Value::Null).await?;
    let policies = items(&status["resources"]).filter(|it| it["kind"] == "NetworkPolicy");
    assert_eq!(
        policies.map(|it| text(&it["name"])).collect::<Vec<_>>(),
        ["try-default-deny-egress", "try-runtime-egress"]
    );
    let files = json!([{"path": "a", "content": "seeded"}]);
    sandbox
        .call("workspace/workspace/seed", &json!({"files": files}))
        .await?;
    assert_eq!(
        sandbox
            .call("workspace/workspace/list", &Value::Null)
            .await?["entries"][0]["path"],
        "a"
    );
    assert_eq!(
        sandbox.call("process", &Value::Null).await?["sourceRevision"],
        1
    );
    let ended = sandbox
        .kbind("exec")?
        .args(["--", "sh", "-c", "cat a; exit 3"])
        .output()
        .await?;
    assert_eq!(
        (ended.code, &*ended.stdout),
        (Some(3), "seeded"),
        "{ended:?}"
    );

    let agent = Agent::start(story.kbind("bob", ["mcp", "-n=shop"])?).await?;
    let with = |more| kbind_e2e::merged(json!({"template": template.name(), "name": "try"}), more);
    let files = json!([{"path": "sum.js", "content": "console.log(1 + 2, process.getuid())"}]);
    agent.ok("dev_sync", with(json!({"files": files}))).await?;
    assert_eq!(
        agent
            .ok("dev_exec", with(json!({"argv": ["node", "sum.js"]})))
            .await?["stdout"],
        "3 1000\n"
    );
    assert_eq!(
        agent.ok("dev_restart", with(json!({}))).await?["restarted"],
        true
    );
    assert_eq!(agent.ok("dev_logs", with(json!({}))).await?["logs"], "");

    let namespace = text(&status["runtimeNamespace"]);
    template
        .patch(json!({"spec": {"development": {"idleTimeoutSeconds": 5}}}))
        .await?;
    template.ready().await?;
    // This replaces the record of the last call, which was rounded up to a minute.
    sandbox.kbind("call")?.arg("status").output().await?;
    eventually_within(Duration::from_mins(2), "its end", async || {
        ensure!(sandbox.object.get().await?["status"]["phase"] == "Ended");
        Ok(())
    })
    .await?;
    let claim = story
        .provider
        .object("persistentvolumeclaims", namespace, "try-dev-workspace");
    claim.gone().await?;
    story
        .provider
        .object("deployments.apps", namespace, "try")
        .stays_absent(Duration::from_secs(3))
        .await?;
    assert_eq!(live.object.ready().await?["status"]["ready"], 1);
    live.object.delete().await
}

pub async fn run(story: &Story<'_>) -> Result<()> {
    Box::pin(from_a_folder_to_a_live_change(story)).await?;
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let read =
        |name: &str| fs::read_to_string(fixtures.join(format!("reference/faros/{name}.yaml")));
    Box::pin(each_verb_of_the_worker(story, &read("worker")?)).await?;
    Box::pin(each_verb_of_the_sandbox_and_its_end(
        story,
        &read("universal-coding-sandbox")?,
    ))
    .await
}
