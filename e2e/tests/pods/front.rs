//! What stands before a provider in the network of hack/pods: nginx on one HTTPS port, and a firewall.

use std::{fs, path::PathBuf};

use kbind_e2e::{Cluster, Process, Result, Run, pki::Authority, scratch_dir};

use crate::nodes::CONTROL_PLANES;

const PROVIDER_NODE: &str = "10.200.0.11";
const CONSUMER_NODE: &str = "10.200.0.12";

pub struct Front {
    pub url: String,
    pub ca_file: PathBuf,
    dir: PathBuf,
}

impl Front {
    pub fn new() -> Result<Self> {
        let (dir, authority) = (scratch_dir("front")?, Authority::new("front")?);
        let identity = authority.server(&[CONTROL_PLANES])?;
        for (name, pem) in [
            ("ca.crt", authority.pem()),
            ("tls.crt", identity.certificate),
            ("tls.key", identity.key),
        ] {
            fs::write(dir.join(name), pem)?;
        }
        Ok(Self {
            url: format!("https://{CONTROL_PLANES}"),
            ca_file: dir.join("ca.crt"),
            dir,
        })
    }

    /// Every time-out is nginx's default. The Services must be of the type NodePort.
    pub async fn serve(&self, provider: &Cluster) -> Result<Process> {
        let upstream = async |name| {
            let service = provider.object("services", "kbind", name).get().await?;
            anyhow::Ok(format!(
                "http://{PROVIDER_NODE}:{}",
                service["spec"]["ports"][0]["nodePort"]
            ))
        };
        let (gateway, tunnel) = (
            upstream("kbind-gateway").await?,
            upstream("kbind-tunnel-server").await?,
        );
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}}
            http {{ access_log off; server {{
              listen {CONTROL_PLANES}:443 ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key;
              location / {{ proxy_pass {gateway}; }}
              location ~ ^/(tunnel|dataplane) {{
                proxy_pass {tunnel}; proxy_http_version 1.1;
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
              }}
            }} }}"
        );
        fs::write(self.dir.join("nginx.conf"), config)?;
        let nginx = Run::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(&self.dir);
        Process::spawn(nginx.command(), self.dir.join("log"))
    }
}

/// Leaves the consumer's node nothing of the provider but nginx.
pub async fn shut_out_the_consumer(provider: &Cluster) -> Result<()> {
    let port = provider.server().rsplit(':').next().unwrap_or_default();
    let rule = [
        "-A",
        "INPUT",
        "-s",
        CONSUMER_NODE,
        "-p",
        "tcp",
        "--dport",
        port,
        "-j",
        "REJECT",
        "--reject-with",
        "tcp-reset",
    ];
    Run::new("iptables").args(rule).ok().await?;
    for node in ["node1", "node2"] {
        Run::new("bridge")
            .args(["link", "set", "dev", node, "isolated", "on"])
            .ok()
            .await?;
    }
    Ok(())
}

/// The ports that [`shut_out_the_consumer`] closes, as `host:port`.
pub fn closed(provider: &Cluster) -> [String; 2] {
    [
        provider.server().replace("https://", ""),
        format!("{PROVIDER_NODE}:10250"),
    ]
}
