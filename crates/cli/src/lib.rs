//! The `kbind` command line.
//!
//! A command reads from the [`gateway`] or a [`cluster`], shows what it would do on the [`screen`],
//! asks, writes, and then waits for a service to report in status. It holds no sync logic.

mod account;
mod catalog;
mod check;
mod cluster;
mod command;
mod consumer;
mod contract;
mod dev;
mod diff;
mod failure;
mod gateway;
mod grants;
mod help;
mod input;
mod inventory;
mod keys;
mod mcp;
mod options;
mod package;
mod provider;
#[cfg(test)]
mod reference;
mod screen;
mod template;
mod tunnel;
mod wait;

use std::process::ExitCode;

use failure::Failure;

/// Runs the command in the process's arguments. `name` is how the user calls the program.
pub fn run(name: &'static str) -> ExitCode {
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|e| Failure::new(format!("cannot start: {e}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(command::run(name));
            // A read of standard input cannot be cancelled, and would be waited for.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if !failure.cause.is_empty() {
                screen::failure(&failure, name);
            }
            failure.code.into()
        }
    }
}
