//! A component's Deployment in development: the Template's own pod, with the agent around its container.

use kbind_api::templates::development::{Component, TOKEN_KEY};
use kbind_dev::{CONTROL_PORT, EXEC_PORT, EXECUTOR_PORT, SUPERVISOR_PORT, env};
use serde_json::{Value, json};

pub const PHASE_LABEL: &str = "faros.sh/network-phase";
/// The key of a manifest under which [`stripped`] leaves what [`complete`] needs to have evaluated.
const INPUTS: &str = "development";
const BIN: &str = "/faros/bin";
const AGENT: &str = "/faros/bin/faros-dev-agent";
const STATE: &str = "/faros/state";
const USER: u32 = 1000;

/// The resource without what only production reads, since an instance need not give those values.
pub fn stripped(written: &Value, inputs: Value) -> Value {
    let mut resource = written.clone();
    let id = written["id"].as_str().unwrap_or_default();
    let is_one = |field| format!("{id}.status.{field} == 1");
    let counts = ["replicas", "updatedReplicas", "readyReplicas"].map(is_one);
    let counts = counts.join(" && ");
    resource["readyWhen"] = json!([format!(
        "${{{id}.status.observedGeneration == {id}.metadata.generation && {counts}}}"
    )]);
    let manifest = &mut resource["template"];
    manifest[INPUTS] = inputs;
    manifest["spec"]["replicas"] = 1.into();
    manifest["spec"]["strategy"] = json!({"type": "Recreate"});
    if let Some(container) = manifest["spec"]["template"]["spec"]["containers"][0].as_object_mut() {
        let dropped = ["image", "command", "args", "lifecycle", "securityContext"];
        container.retain(|field, _| !dropped.contains(&&**field) && !field.ends_with("Probe"));
    }
    resource
}

pub fn mount_at<'a>(container: &'a Value, path: &str) -> Option<&'a Value> {
    let mut mounts = container["volumeMounts"].as_array()?.iter();
    mounts.find(|it| {
        it["mountPath"]
            .as_str()
            .is_some_and(|it| it.trim_end_matches('/') == path)
    })
}

fn extend(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    let given = list.as_array().into_iter().flatten().cloned();
    *list = given.chain(more).collect();
}

/// A tenant's value may be of any type where a map belongs.
fn map<'a>(parent: &'a mut Value, field: &str) -> &'a mut Value {
    if !parent[field].is_object() {
        parent[field] = json!({});
    }
    &mut parent[field]
}

/// The kubelet would expand `$(NAME)`, and make one `$` of two.
fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

fn mount(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path})
}

/// It is asked often until it first answers, so that the pod is Ready soon.
fn probe(container: &mut Value, check: &Value) {
    for (probe, period, failures) in [("startupProbe", 1, 300), ("readinessProbe", 10, 3)] {
        container[probe] = check.clone();
        container[probe]["periodSeconds"] = period.into();
        container[probe]["timeoutSeconds"] = 5.into();
        container[probe]["failureThreshold"] = failures.into();
    }
}

/// Makes the evaluated manifest of a [`stripped`] resource run the developer's working copy.
pub fn complete(manifest: &mut Value, component: &Component) {
    let inputs = manifest.as_object_mut().and_then(|it| it.remove(INPUTS));
    let (inputs, template) = (
        inputs.unwrap_or_default(),
        &mut manifest["spec"]["template"],
    );
    let metadata = map(template, "metadata");
    // A container reads its token once, so a new Secret needs a new pod.
    map(metadata, "annotations")["templates.kbind.io/control-secret"] = inputs["secretUid"].clone();
    if inputs["phase"].is_string() {
        map(metadata, "labels")[PHASE_LABEL] = inputs["phase"].clone();
    }

    let (pod, dir) = (&mut template["spec"], component.working_dir());
    let mut app = pod["containers"][0].take();
    let scratch = |name| json!({"name": name, "emptyDir": {}});
    let claim =
        |name, claim: &Value| json!({"name": name, "persistentVolumeClaim": {"claimName": claim}});
    let mut volumes = vec![
        scratch("faros-bin"),
        scratch("faros-exec-tmp"),
        claim("faros-state", &inputs["state"]),
    ];
    let bin = json!({"name": "faros-bin", "mountPath": BIN, "readOnly": true});
    extend(&mut app["volumeMounts"], [bin.clone()]);
    for (path, volume) in [
        (dir, claim("faros-workspace", &inputs["workspace"])),
        ("/tmp", scratch("faros-tmp")),
    ] {
        if mount_at(&app, path).is_none() {
            extend(
                &mut app["volumeMounts"],
                [mount(volume["name"].as_str().unwrap_or_default(), path)],
            );
            volumes.push(volume);
        }
    }
    let workspace = mount_at(&app, dir).cloned().unwrap_or_default();

    let rules = variable(
        env::RELOAD_RULES,
        &json!(component.reload.rules).to_string(),
    );
    let strategy = json!(component.reload.strategy);
    let port = &app["ports"][0]["containerPort"];
    let port = port
        .as_u64()
        .map(|port| variable(env::PORT, &port.to_string()));
    let mut given = app["env"].as_array().into_iter().flatten();
    // The user has no home of its own in most images, and package managers need one.
    let home = (!given.any(|it| it["name"] == "HOME")).then(|| variable("HOME", "/tmp"));
    let variables = [
        variable(env::WORKDIR, dir),
        variable(env::START_COMMAND, &component.start_command),
        variable(env::RELOAD_STRATEGY, strategy.as_str().unwrap_or_default()),
        rules.clone(),
    ];
    extend(
        &mut app["env"],
        variables.into_iter().chain(port).chain(home),
    );

    let mut runner = json!({
        "name": "faros-exec-runner", "env": [variable(env::WORKDIR, dir)],
        "volumeMounts": [bin, workspace, mount("faros-exec-tmp", "/tmp")],
    });
    for field in ["resources", "imagePullPolicy"] {
        if let Some(value) = app.get(field) {
            runner[field] = value.clone();
        }
    }
    for (container, flag, port) in [
        (&mut app, "--runtime-supervisor", SUPERVISOR_PORT),
        (&mut runner, "--executor", EXECUTOR_PORT),
    ] {
        container["image"] = inputs["image"].clone();
        container["command"] = json!([AGENT, flag]);
        container["workingDir"] = dir.into();
        probe(
            container,
            &json!({"exec": {"command": [AGENT, "--healthcheck", format!("127.0.0.1:{port}")]}}),
        );
    }
    let [coordinator, installer] = agents(&inputs, dir, &workspace, &rules);
    pod["containers"] = [app, coordinator, runner].map(confined).into();
    extend(&mut pod["initContainers"], [confined(installer)]);
    extend(&mut pod["volumes"], volumes);
    // The token is in the coordinator's environment.
    pod["shareProcessNamespace"] = false.into();
    map(pod, "securityContext")["fsGroup"] = USER.into();
    if pod.get("serviceAccountName").is_none() && pod.get("automountServiceAccountToken").is_none()
    {
        pod["automountServiceAccountToken"] = false.into();
    }
}

/// The two containers that run the agent's own image.
fn agents(inputs: &Value, dir: &str, workspace: &Value, rules: &Value) -> [Value; 2] {
    let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}});
    let token = json!({"name": env::CONTROL_TOKEN, "valueFrom": {"secretKeyRef": {"name": inputs["secret"], "key": TOKEN_KEY}}});
    let mut coordinator = json!({
        "name": "faros-platform-coordinator", "image": inputs["agentImage"], "resources": resources,
        "ports": [{"name": "faros-control", "containerPort": CONTROL_PORT}, {"name": "faros-exec", "containerPort": EXEC_PORT}],
        "env": [variable(env::WORKDIR, dir), variable(env::STATE_DIR, STATE), rules, token],
        "volumeMounts": [workspace, mount("faros-state", STATE)],
    });
    probe(
        &mut coordinator,
        &json!({"httpGet": {"path": "/readyz", "port": CONTROL_PORT}}),
    );
    let installer = json!({
        "name": "faros-dev-agent-installer", "image": inputs["agentImage"], "resources": resources,
        "args": ["--install", BIN], "volumeMounts": [mount("faros-bin", BIN)],
    });
    [coordinator, installer]
}

fn confined(mut container: Value) -> Value {
    container["securityContext"] = json!({
        "runAsUser": USER, "runAsGroup": USER, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    container
}
