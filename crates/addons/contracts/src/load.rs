//! A Pacto's contract, from its own text or from the last answer of its registry.

use std::sync::Arc;
use std::time::Duration;

use kbind_api::contracts::{Issue, Pacto, ResolutionPolicy};
use kbind_client::Item;
use kbind_contract::{Bundle, Verdict, remote};
use kbind_controller::{Polled, Polls, Requeue};

use crate::caches::observe;
use crate::checks::UNOBSERVED;
use crate::context::Context;
use crate::fetch::{Found, Mirror, REFERENCE_PATH, SECRET_PATH, Source, Version};

pub struct Loaded {
    pub verdict: Verdict,
    pub current: Version,
    /// The repository's other versions, once they are known.
    pub others: Option<Arc<Result<Vec<Version>, Issue>>>,
}

pub enum NotLoaded {
    /// The registry has had no answer for so long.
    Pending(Duration),
    Failed(Issue),
}

pub fn policy(pacto: &Pacto) -> Option<ResolutionPolicy> {
    let source = &pacto.spec.contract_ref;
    let reference = remote::reference(&source.oci)
        .ok()
        .filter(|_| source.inline.is_empty())?;
    Some(match (reference.digest, reference.tag) {
        (Some(_), _) => ResolutionPolicy::PinnedDigest,
        (None, Some(_)) => ResolutionPolicy::PinnedTag,
        (None, None) => ResolutionPolicy::Latest,
    })
}

/// `requeue` is brought forward to when the registry is due again.
pub fn load(context: &Context, pacto: &Pacto, requeue: &mut Requeue) -> Result<Loaded, NotLoaded> {
    let (spec, key, polls) = (&pacto.spec, pacto.key(), &context.polls);
    if !spec.contract_ref.inline.is_empty() {
        polls.forget_registry(&key);
        let verdict =
            kbind_contract::validate(&Bundle::inline(&spec.contract_ref.inline), spec.overrides());
        return Ok(Loaded {
            current: Version::new(None, String::new(), &verdict),
            verdict,
            others: None,
        });
    }
    let source = source(context, pacto)
        .inspect_err(|_| polls.forget_registry(&key))
        .map_err(NotLoaded::Failed)?;
    let mut ask = |polls: &Polls<Source, Found, Issue>, source: &Source| match polls.ask(
        &key,
        source,
        spec.interval(),
    ) {
        Polled::Pending(since) => Err(NotLoaded::Pending(since)),
        Polled::Answered(answer, due) => {
            *requeue = requeue.min(due);
            Ok(answer)
        }
    };
    let failed = |issue: &Issue| NotLoaded::Failed(issue.clone());
    let answer = ask(&polls.bundles, &source)?;
    let found = (*answer).as_ref().map_err(failed)?;
    let verdict = if spec.overrides().is_empty() {
        polls.overridden.forget(&key);
        found.verdict.clone()
    } else {
        let reference = source.reference.at(&found.version.digest);
        let answer = ask(
            &polls.overridden,
            &Source {
                reference,
                overrides: spec.overrides().to_vec(),
                ..source.clone()
            },
        )?;
        (*answer).as_ref().map_err(failed)?.verdict.clone()
    };
    let mut others = None;
    if found.others.is_empty() {
        polls.versions.forget(&key);
    } else if let Polled::Answered(answer, due) =
        polls
            .versions
            .ask(&key, &Mirror(source, found.others.clone()), spec.interval())
    {
        (others, *requeue) = (Some(answer), requeue.min(due));
    }
    let Version {
        reference, digest, ..
    } = found.version.clone();
    Ok(Loaded {
        current: Version::new(reference, digest, &verdict),
        verdict,
        others,
    })
}

fn source(context: &Context, pacto: &Pacto) -> Result<Source, Issue> {
    let given = &pacto.spec.contract_ref;
    if given.oci.is_empty() {
        return Err(Issue::new(
            "NO_CONTRACT",
            "spec.contractRef",
            "it needs either oci or inline",
        ));
    }
    let reference = remote::reference(&given.oci)
        .map_err(|error| Issue::new("INVALID_OCI_REF", REFERENCE_PATH, error))?;
    let secret = Some(&given.pull_secret_ref)
        .filter(|name| !name.is_empty())
        .map(|name| {
            let key = pacto.key().with_name(name);
            match observe(&context.caches.secrets, &key) {
                Ok(Some(version)) => Ok((key, (*version).clone())),
                Ok(None) => Err(Issue::new(
                    "PULL_SECRET_NOT_FOUND",
                    SECRET_PATH,
                    format!("this namespace has no Secret {name}"),
                )),
                Err(why) => Err(Issue::new(UNOBSERVED, SECRET_PATH, why)),
            }
        });
    Ok(Source {
        reference,
        secret: secret.transpose()?,
        overrides: Vec::new(),
    })
}
