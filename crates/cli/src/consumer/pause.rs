//! `suspend` and `resume`.

use clap::Args;
use kbind_api::conditions::Reason;

use super::Setup;
use super::bindings::Target;
use crate::cluster::Cluster;
use crate::cluster::patch::{Patch, Spec};
use crate::failure::{Failure, Result};
use crate::options::{Global, stop_if_dry};
use crate::screen;

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    target: Target,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts; this command does not ask
    #[arg(short, long)]
    yes: bool,
}

impl Pause {
    pub async fn run(self, suspend: bool, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let setup = Setup::read(&cluster, self.target.namespace.as_deref()).await?;
        let binding = setup.one(&self.target)?;
        let (at, connection) = (&binding.at, binding.connection());
        if !suspend
            && setup
                .connection(connection)
                .is_some_and(|connection| connection.spec.suspend)
        {
            return Err(Failure::new(format!("the whole Connection {connection} is suspended")).next(format!(
                r#"Resume it first: `kubectl patch connection {connection} --type merge -p '{{"spec":{{"suspend":false}}}}'`."#
            )));
        }
        if self.dry_run {
            screen::note(&format!(
                "Would {} {at}",
                if suspend { "suspend" } else { "resume" }
            ));
        }
        if stop_if_dry(self.dry_run) {
            return Ok(());
        }
        cluster
            .patch(at, &Patch::Spec(Spec::Suspend(suspend.then_some(true))))
            .await?;
        let now = binding
            .until(&cluster, "the konnector", global.timeout, |now| {
                let readiness = now.readiness();
                let settled = readiness.observed && (suspend || !readiness.is(Reason::Suspended));
                (!settled).then(|| "the change is saved, but the konnector has not seen it".into())
            })
            .await?;
        if suspend {
            screen::done(&format!(
                "Suspended {at}. To sync again, run `kbind resume {}`",
                now.arguments()
            ));
        } else {
            screen::done(&format!("Resumed {at}"));
        }
        Ok(())
    }
}
