//! A client of `kbind mcp`.

use std::process::Stdio;

use kbind_e2e::{Context, Result, Run, Value, ensure, json};
use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use tokio::process::{Child, Command};

pub struct Agent {
    pub session: RunningService<RoleClient, ()>,
    pub server: Child,
}

impl Agent {
    pub async fn start(run: Run) -> Result<Self> {
        let mut command = Command::new(run.command().get_program());
        command.args(run.command().get_args());
        for (name, value) in run.command().get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = server
            .stdout
            .take()
            .zip(server.stdin.take())
            .context("no pipes")?;
        Ok(Self {
            session: ().serve(pipes).await?,
            server,
        })
    }

    pub async fn tools(&self) -> Result<Vec<String>> {
        let tools = self.session.list_all_tools().await?;
        Ok(tools.iter().map(|tool| tool.name.to_string()).collect())
    }

    pub async fn call(&self, tool: &'static str, arguments: Value) -> Result<CallToolResult> {
        let request =
            CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
        Ok(self.session.call_tool(request).await?)
    }

    pub async fn ok(&self, tool: &'static str, arguments: Value) -> Result<Value> {
        let result = self.call(tool, arguments).await?;
        ensure!(
            result.is_error == Some(false),
            "{tool}: {:?}",
            result.content
        );
        result.structured_content.context("no data")
    }

    pub async fn fails(&self, tool: &'static str, arguments: Value) -> Result<String> {
        let result = self.call(tool, arguments).await?;
        ensure!(
            result.is_error == Some(true),
            "{tool} should have failed: {:?}",
            result.content
        );
        Ok(json!(result.content)[0]["text"]
            .as_str()
            .context("no text")?
            .into())
    }
}
