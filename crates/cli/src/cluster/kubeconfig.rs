//! The user's own kubeconfig, in full: several files, exec plugins and all.

use std::env;
use std::path::{Path, PathBuf};

use kbind_client::kubeconfig::read_trusted;
use kube::Config;
use kube::config::Kubeconfig;

use crate::failure::{Failure, Result};
use crate::options::Global;

const WHERE: &str = "Name a kubeconfig with --kubeconfig or KUBECONFIG.";

/// The name of the chosen context, and how to reach its cluster.
pub fn load(global: &Global) -> Result<(String, Config)> {
    let mut merged = Kubeconfig::default();
    for path in files(global) {
        let file = read_trusted(&path).map_err(|e| unusable(&path, &e))?;
        merged = merged.merge(file).map_err(|e| unusable(&path, &e))?;
    }
    let names: Vec<_> = merged
        .contexts
        .iter()
        .map(|context| context.name.clone())
        .collect();
    if names.is_empty() {
        return match Config::incluster() {
            Ok(config) if global.kubeconfig.is_none() && global.context.is_none() => {
                Ok((super::IN_CLUSTER.into(), config))
            }
            _ => Err(Failure::new("found no kubeconfig with a context").next(WHERE)),
        };
    }
    let choose = format!("Choose one with --context: {}.", names.join(", "));
    let current = merged
        .current_context
        .clone()
        .filter(|name| !name.is_empty());
    let Some(context) = global.context.clone().or(current) else {
        return Err(Failure::new("the kubeconfig has no current context").next(choose));
    };
    if !names.contains(&context) {
        return Err(
            Failure::new(format!("the kubeconfig has no context {context}"))
                .suggest(&context, names.iter().map(String::as_str))
                .next(choose),
        );
    }
    match kbind_client::kubeconfig::config(&merged, &context) {
        Ok(config) => Ok((context, config)),
        Err(e) => Err(
            Failure::new(format!("cannot use the context {context}: {e}"))
                .next("Correct it in the kubeconfig, or choose another with --context."),
        ),
    }
}

/// As kubectl: only a file named by the flag has to exist.
pub fn files(global: &Global) -> Vec<PathBuf> {
    if let Some(path) = &global.kubeconfig {
        return vec![path.clone()];
    }
    let mut files: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => dirs::home_dir()
            .map(|home| home.join(".kube").join("config"))
            .into_iter()
            .collect(),
    };
    files.retain(|path| {
        path.metadata()
            .is_ok_and(|file| file.len() > 0 || !file.is_file())
    });
    files
}

fn unusable(path: &Path, why: &dyn std::fmt::Display) -> Failure {
    Failure::new(format!("{}: {why}", path.display()))
        .next("Correct it, or name another with --kubeconfig.")
}
