//! The harness's own promises.

use std::process::Command;

use kbind_e2e::{AuditMark, Environment, Process, Result, ensure, eventually, json, scratch_dir};

#[tokio::test]
async fn a_dropped_process_takes_its_children_along() -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 & echo $!; wait"]);
    let process = Process::spawn(&command, scratch_dir("log")?.join("log"))?;
    let child: u32 = eventually("its child's ID", async || {
        Ok(process.logs().trim().parse()?)
    })
    .await?;
    drop(process);
    eventually("the child to end", async || {
        let state = Command::new("ps")
            .args(["-o", "stat=", "-p", &child.to_string()])
            .output()?
            .stdout;
        ensure!(matches!(state.first(), None | Some(b'Z')), "it still runs");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_keeps_its_data_and_audit_log_across_an_outage() -> Result<()> {
    let both = Environment::provider().konnector_chart(json!({}));
    let cluster = both.cluster().await?;
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let object = cluster.apply(&manifest).await?;
    let uid = object.uid().await?;
    for token in [
        cluster.user_token("alice")?,
        cluster.account_token("kbind", "kbind-gateway").await?,
    ] {
        let other = cluster.with_token(&token).await?;
        assert_eq!(
            other
                .object("configmaps", "default", "a")
                .request("DELETE", "", None)
                .await?
                .code,
            403
        );
    }

    cluster.stop_api_server()?;
    assert!(object.get().await.is_err());
    cluster.start_api_server().await?;

    assert_eq!(object.uid().await?, uid);
    let requests = cluster.requests_since(AuditMark::START)?;
    let writers: Vec<_> = requests
        .iter()
        .filter(|r| r.is_write())
        .map(|r| &r.user)
        .collect();
    assert_eq!(
        writers,
        ["alice", "system:serviceaccount:kbind:kbind-gateway"]
    );
    Ok(())
}
