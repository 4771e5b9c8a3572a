//! The operator's CRD that a Template is made of.

use std::path::Path;

use serde_json::Value;

use crate::cluster::{self, Cluster};
use crate::failure::{Failure, Result};
use crate::input;
use crate::options::{self, Global};

/// The CRD in a file, or the one of that name in the cluster.
pub async fn read(name: &str, global: &Global) -> Result<Value> {
    let path = Path::new(name);
    let is_file = path
        .extension()
        .is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
    if is_file || path.is_file() || options::name(name).is_err() {
        let mut crds = input::objects(path)?;
        crds.retain(|object| object["kind"] == "CustomResourceDefinition");
        return <[Value; 1]>::try_from(crds)
            .map(|[crd]| crd)
            .map_err(|crds| {
                Failure::new(format!("{name} has {} CRDs", crds.len()))
                    .next("Give a file with exactly one, or the name of an installed one.")
            });
    }
    let cluster = Cluster::connect(global).await?;
    if let Some(crd) = cluster.crd(name).await? {
        return Ok(crd);
    }
    let all = cluster.list(&cluster::crds(), None, "").await?;
    Err(
        Failure::new(format!("the context {} has no CRD {name}", cluster.context))
            .suggest(name, all.iter().map(kbind_client::Object::name))
            .next("Choose the provider with --context. `kubectl get crds` lists what it has."),
    )
}
