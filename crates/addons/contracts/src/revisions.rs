//! A PactoRevision for each version of a Pacto's contract, and an Event for a tag that has moved.
//! Nothing here deletes: revisions go with their Pacto.

use std::collections::BTreeMap;

use kbind_api::conditions::Setter;
use kbind_api::contracts::{
    Pacto, PactoRevision, PactoRevisionSpec, PactoRevisionStatus, RevisionSource, label,
};
use kbind_api::names;
use kbind_client::{Failure, Item, Target};
use kbind_controller::Lookup;
use kbind_controller::events::Note;
use kube::{Resource, ResourceExt};

use crate::caches::BY_PACTO;
use crate::context::Context;
use crate::fetch::{Identity, Version};
use crate::status::now;

/// Twice as many as are mirrored, so that a listing which fails once makes no tag be forgotten.
const MAX_TAGS: usize = 64;
/// With so many, a Pacto gets revisions only for the versions that it uses.
const MAX_REVISIONS: usize = 256;

/// `<pacto>-<version>-<7 digits of the hash>`, which is a valid name whatever the version holds.
fn name(pacto: &str, identity: &Identity) -> String {
    let version = identity
        .version
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let digits = identity.hash.get(..7).unwrap_or_default();
    let head = names::fit(
        &format!("{pacto}-{version}"),
        names::MAX_NAME - digits.len() - 1,
    );
    format!("{head}-{digits}")
}

pub fn has_room(context: &Context, pacto: &Pacto) -> bool {
    context
        .caches
        .revisions
        .cache
        .by_index(BY_PACTO, &pacto.key().to_string())
        .len()
        < MAX_REVISIONS
}

/// Says why a revision cannot be written. The checks do not depend on it.
pub async fn report(context: &Context, pacto: &Pacto, failure: &Failure) {
    let message = format!("cannot write a PactoRevision: {failure}");
    context
        .recorder
        .publish_once(
            pacto.object_ref(&()),
            "revision",
            Note::warning("RevisionFailed", &message),
        )
        .await;
}

/// Whether this version needs no write.
pub fn is_recorded(context: &Context, pacto: &Pacto, version: &Version) -> bool {
    version.identity.as_ref().is_none_or(|identity| {
        let key = pacto.key().with_name(&name(&pacto.name_any(), identity));
        context
            .caches
            .revisions
            .cache
            .get(&key)
            .present()
            .is_some_and(|it| it.is_resolved)
    })
}

/// Gives the name of the version's revision, which then exists. An invalid contract gets none.
pub async fn record(
    context: &Context,
    pacto: &Pacto,
    version: &Version,
) -> Result<Option<String>, Failure> {
    let Some(identity) = &version.identity else {
        return Ok(None);
    };
    let (revisions, name) = (&context.caches.revisions, name(&pacto.name_any(), identity));
    let key = pacto.key().with_name(&name);
    let target = match revisions.cache.get(&key) {
        Lookup::Present(revision) if revision.is_resolved => return Ok(Some(name)),
        Lookup::Present(revision) => revision.target.clone(),
        // The garbage collector would wait for each new one.
        _ if pacto.is_deleting() => return Ok(None),
        _ => {
            let created = revisions
                .create(&key.namespace, &manifest(pacto, &name, version, identity))
                .await?;
            let message = format!("PactoRevision {name} records version {}", identity.version);
            context
                .recorder
                .publish_once(
                    pacto.object_ref(&()),
                    &name,
                    Note::normal("RevisionCreated", &message),
                )
                .await;
            Target::from(&created)
        }
    };
    let mut status = PactoRevisionStatus {
        observed_generation: Some(1),
        resolved: true,
        contract_hash: identity.hash.clone(),
        created_at: Some(now()),
        conditions: Vec::new(),
    };
    Setter::new(&mut status.conditions, status.observed_generation, now().0).set_foreign(
        "Resolved",
        Some(true),
        "Parsed",
        "the contract is valid",
    );
    revisions.set_status(target, None, &status).await?;
    Ok(Some(name))
}

fn label_value(text: &str) -> String {
    let text = text.replace('+', "_");
    names::fit(text.trim_end_matches(['-', '_', '.']), names::MAX_LABEL)
}

fn manifest(pacto: &Pacto, name: &str, version: &Version, identity: &Identity) -> PactoRevision {
    let spec = PactoRevisionSpec {
        version: identity.version.clone(),
        source: RevisionSource {
            oci: version
                .reference
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            digest: version.digest.clone(),
            inline: version.reference.is_none().then_some(true),
        },
        pacto_ref: pacto.name_any(),
        service_name: identity.service.clone(),
    };
    let mut revision = PactoRevision::new(name, spec);
    revision.metadata.owner_references = Some(Vec::from_iter(pacto.controller_owner_ref(&())));
    revision
        .labels_mut()
        .insert(label::PACTO.into(), label_value(&pacto.name_any()));
    revision
        .labels_mut()
        .insert(label::VERSION.into(), label_value(&identity.version));
    revision
}

/// Brings `digests` up to date, with an Event for each tag that had another before.
pub async fn note_tags(
    context: &Context,
    pacto: &Pacto,
    versions: &[&Version],
    digests: &mut BTreeMap<String, String>,
) {
    let tagged = versions.iter().filter_map(|it| {
        Some((
            it.reference
                .as_ref()
                .filter(|it| it.digest.is_none())?
                .to_string(),
            &it.digest,
        ))
    });
    let seen: BTreeMap<_, _> = tagged.collect();
    for (tag, digest) in &seen {
        if let Some(old) = digests
            .insert(tag.clone(), (*digest).clone())
            .filter(|old| old != *digest)
        {
            let message = format!("{tag} was {old}, and is now {digest}");
            context
                .recorder
                .publish_once(
                    pacto.object_ref(&()),
                    &message,
                    Note::warning("TagOverwritten", &message),
                )
                .await;
        }
    }
    if digests.len() > MAX_TAGS {
        digests.retain(|tag, _| seen.contains_key(tag));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_valid_for_any_version_and_keeps_its_hash() {
        let identity = |version: &str| Identity {
            service: String::new(),
            version: version.into(),
            hash: "0123456789".into(),
        };
        assert_eq!(name("db", &identity("1.2.0")), "db-1-2-0-0123456");
        assert_eq!(
            name("db", &identity("v1.0.0-RC.1+Build")),
            "db-v1-0-0-rc-1-build-0123456"
        );
        assert_eq!(label_value("1.0.0-rc.-+b.-"), "1.0.0-rc.-_b");
        let [a, b] =
            ["a", "b"].map(|end| name(&format!("{}{end}", "x".repeat(252)), &identity("1.0.0")));
        assert!(a != b && a.len() == 253 && a.ends_with("-0123456"), "{a}");
    }
}
