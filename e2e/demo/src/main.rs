//! The demo: two clusters on this machine, a catalog on one, and an order from the other.
//!
//! Each step that a user would type is run for real, and shown with its output.

mod counter;
mod operator;

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Parser;
use kbind_e2e::{
    Cluster, Context, Process, Result, Run, Service, binary, documents, ensure, eventually,
    free_port, json, network::ISSUER_FLAG, oidc::Visitor, scratch_dir,
};

const CATALOG: &str = include_str!("catalog.yaml");
const COUNTER: &str = include_str!("counter.yaml");
const TEMPLATE: &str = include_str!("../../../docs/examples/feature-flags.yaml");
const CERTIFICATES: &str = "certificates.platform.example.com";
const PASSWORD: &str = "\
apiVersion: platform.example.com/v1
kind: Password
metadata:
  name: db
spec:
  secretName: db-password
";
const FLAGS: &str = "\
apiVersion: infrastructure.faros.sh/v1alpha1
kind: FlagSet
metadata:
  name: shop
spec:
  features: {darkMode: prod, newCheckout: staging}
";

/// Starts a provider and a consumer cluster, and uses a service of one from the other
#[derive(Parser)]
struct Flags {
    /// End once the order has arrived
    #[arg(long)]
    exit: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    step(
        "Starting two clusters: a provider with the issuer and the gateway, a consumer with the konnector, and a tunnel between them",
    );
    let ((provider, gateway, _services), (consumer, _konnector)) =
        tokio::try_join!(start_provider(), start_consumer())?;
    let shell = Shell::new(&provider, &consumer)?;
    let story = async {
        offer(&shell).await?;
        bind(&gateway, &shell).await?;
        order(&provider, &consumer, &shell).await?;
        // Only Linux has more than one loopback address to stand for cluster IPs.
        if cfg!(target_os = "linux") {
            talk(&shell).await?;
        }
        if !flags.exit {
            invite(&gateway, &shell);
            tokio::signal::ctrl_c().await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = story => outcome,
        outcome = operator::run(provider.clone()) => outcome,
    }
}

fn step(title: &str) {
    println!("\n== {title}");
}

async fn start_provider() -> Result<(Cluster, Service, [Service; 4])> {
    // Without it, a volume claim would never finish deleting.
    let options = kbind_e2e::Options::default().with_controller("pvc-protection");
    let cluster = options.with_loopback_services().start().await?;
    let on = json!({"enabled": true});
    cluster
        .install_provider(json!({"templates": on, "secretgen": on, "tunnel": on}))
        .await?;
    let flags = [
        "--oidc-mock",
        "--admin-groups=demo",
        "--provider-name=Example Platform",
    ];
    let tunnel = cluster.tunnel_server().start().await?;
    let (gateway, issuer, templates, secretgen) = tokio::try_join!(
        cluster
            .gateway()
            .args(flags)
            .args([format!("--tunnel-url={}", tunnel.url())])
            .start(),
        cluster.issuer().args([ISSUER_FLAG]).start(),
        cluster.templates().start(),
        cluster.secretgen().start()
    )?;
    cluster.apply_yaml(TEMPLATE).await?;
    let export = cluster.object("exports.catalog.kbind.io", "", "feature-flags");
    export.ready().await?;
    for manifest in [documents(COUNTER)?, documents(CATALOG)?].concat() {
        let object = cluster.apply(&manifest).await?;
        if manifest["kind"] == "Export" {
            object.ready().await?;
        }
    }
    Ok((cluster, gateway, [issuer, templates, secretgen, tunnel]))
}

async fn start_consumer() -> Result<(Cluster, [Service; 2])> {
    let cluster = Cluster::start().await?;
    cluster
        .install_konnector(json!({"tunnel": {"enabled": true}}))
        .await?;
    // By its leader Lease, the CLI sees that a konnector runs here.
    let konnector = cluster.konnector().args(["--leader-elect"]).start().await?;
    let (agent, _) = tokio::try_join!(cluster.tunnel_agent().start(), cluster.agent_pod())?;
    Ok((cluster, [konnector, agent]))
}

async fn offer(shell: &Shell) -> Result<()> {
    step(
        "The provider offers six services: five of an ordinary operator that knows nothing of kbind, and one Template",
    );
    shell.show("kubectl --context provider get exports").await
}

async fn bind(gateway: &Service, shell: &Shell) -> Result<()> {
    step("A user logs in and binds one to the consumer cluster");
    let token = Visitor::new("demo", &[])?.token(gateway.url()).await?;
    let login = format!("kbind login {}", gateway.url());
    // The token stands in for the browser.
    println!("\n$ {login}");
    print!(
        "{}",
        shell
            .run(&format!("{login} --token \"$TOKEN\""))
            .env("TOKEN", token)
            .ok()
            .await?
    );
    eventually("the gateway to list the last Export", async || {
        shell.run("kbind catalog subnets").ok().await
    })
    .await?;
    shell.show("kbind catalog").await?;
    shell
        .show("kbind bind certificates --consumer-id demo --yes > certificate.yaml")
        .await
}

async fn order(provider: &Cluster, consumer: &Cluster, shell: &Shell) -> Result<()> {
    step("The user applies its example in the consumer cluster, where no operator runs");
    shell.show("cat certificate.yaml").await?;
    shell.show("kubectl apply -f certificate.yaml").await?;
    shell
        .show("kubectl wait --for=condition=Ready --timeout=60s certificate/shop")
        .await?;

    step("The provider signed it in a namespace of this tenant's own");
    shell
        .show("kubectl --context provider get certificates --all-namespaces")
        .await?;

    step("Its status and its Secret came back");
    let delivered = consumer.object("secrets", "default", "shop-tls");
    delivered.exists().await?;
    shell
        .show("kubectl get certificate/shop secret/shop-tls")
        .await?;

    let copy = provider.find(CERTIFICATES, |_| true).await?;
    let signed = provider.object("secrets", copy.namespace(), "shop-tls");
    for key in ["tls.crt", "tls.key", "ca.crt"] {
        ensure!(
            delivered.secret_value(key).await? == signed.secret_value(key).await?,
            "{key} differs from the provider's"
        );
    }
    Ok(())
}

async fn talk(shell: &Shell) -> Result<()> {
    step("The user orders a server, and talks to it through the tunnel");
    for line in [
        "kbind bind counters --yes > counter.yaml",
        "kubectl apply -f counter.yaml",
        "kubectl wait --for=condition=Ready --timeout=60s counter/invoices",
    ] {
        shell.show(line).await?;
    }
    let (port, log) = (free_port()?, shell.dir.join("port-forward.log"));
    let line = format!("kbind port-forward counter/invoices {port}:8080");
    let mut forward = Process::spawn(shell.run(&line).command(), &log)?;
    let listens = async || {
        ensure!(
            fs::read_to_string(&log)?.contains("Forwarding"),
            "it does not listen"
        );
        Ok(())
    };
    forward.until("the port", listens).await?;
    print!("\n$ {line} &\n{}", forward.logs());
    let line = format!("curl --silent --noproxy '*' http://127.0.0.1:{port}");
    for expected in ["1000\n", "1001\n"] {
        let answer = shell.run(&line).ok().await?;
        print!("\n$ {line}\n{answer}");
        ensure!(answer == expected, "the counter gave another number");
    }
    Ok(())
}

fn invite(gateway: &Service, shell: &Shell) {
    step("Your turn");
    println!(
        "
The portal is at {}

In another terminal:

  . {}/env
  kbind status
  kubectl describe certificate shop
  kbind port-forward counter/invoices 8080
  kbind bind passwords && kubectl apply -f password.yaml
  kubectl get passwords,secrets
  kbind bind feature-flags && kubectl apply -f flags.yaml && kubectl get flagsets,configmaps
  kubectl --context provider get grants,namespaces
  kubectl delete certificate shop

Ctrl-C here ends both clusters and removes their files.",
        gateway.url(),
        shell.dir.display(),
    );
}

/// A folder whose file `env` sets a shell up for both clusters, leaving the user's own settings alone.
struct Shell {
    dir: PathBuf,
}

impl Shell {
    fn new(provider: &Cluster, consumer: &Cluster) -> Result<Self> {
        let dir = scratch_dir("demo")?;
        let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
        for (name, cluster) in [("provider", provider), ("consumer", consumer)] {
            let authority = BASE64_STANDARD.encode(cluster.ca_pem());
            clusters.push(json!({"name": name, "cluster": {"server": cluster.server(), "certificate-authority-data": authority}}));
            users.push(json!({"name": name, "user": {"token": cluster.user_token("admin")?}}));
            contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
        }
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "consumer",
            "clusters": clusters, "users": users, "contexts": contexts,
        });

        let path = std::env::var_os("PATH").unwrap_or_default();
        let kubectl = std::env::split_paths(&path)
            .map(|dir| dir.join("kubectl"))
            .find(|file| file.is_file());
        fs::create_dir(dir.join("bin"))?;
        for (name, program) in [
            ("kubectl", kubectl.context("kubectl is not on PATH")?),
            ("kbind", binary("kbind")?),
        ] {
            std::os::unix::fs::symlink(fs::canonicalize(program)?, dir.join("bin").join(name))?;
        }
        let env = format!(
            "cd '{}' || return\nunset KBIND_SERVER KBIND_TOKEN\n\
             export PATH=\"$PWD/bin:$PATH\" KUBECONFIG=\"$PWD/kubeconfig\" KUBECACHEDIR=\"$PWD/cache\" KBIND_CONFIG=\"$PWD/kbind.json\"\n",
            dir.display().to_string().replace('\'', r"'\''"),
        );
        for (name, content) in [
            ("kubeconfig", kubeconfig.to_string().as_str()),
            ("env", &env),
            ("password.yaml", PASSWORD),
            ("flags.yaml", FLAGS),
        ] {
            fs::write(dir.join(name), content)?;
        }
        Ok(Self { dir })
    }

    fn run(&self, line: &str) -> Run {
        Run::new("sh")
            .args(["-c", &format!(". \"$0\"; {{ {line}; }} 2>&1")])
            .arg(self.dir.join("env"))
    }

    async fn show(&self, line: &str) -> Result<()> {
        println!("\n$ {line}");
        print!("{}", self.run(line).ok().await?);
        Ok(())
    }
}
