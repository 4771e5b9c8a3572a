//! The kinds that make a new value: only while their Secret has none, or to renew a certificate.
//!
//! A [`Layout`] says where the values go; [`password`], [`key`] and [`certificate`] make them. The
//! [`history`] tells a first value from one that replaces a lost one.

mod certificate;
mod history;
mod key;
mod layout;
mod password;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::secretgen::{CertificateSpec, PasswordSpec, RsaKeySpec, SshKeySpec};

use self::certificate::{Authority, Request};
use self::history::Holding;
use self::key::Key;
use self::layout::{Layout, Values};
use crate::job::{Kind, is_name};
use crate::object::Object;
use crate::pass::Pass;
use crate::problem::Problem;
use crate::queue::Again;
use crate::secret::OPAQUE;

/// A timer does not count the time that a machine is suspended, so the clock is read this often.
const LONGEST_SLEEP: Duration = Duration::from_hours(12);

pub async fn password(pass: &Pass<'_>, object: &Object) -> Result<(), Problem> {
    let spec: PasswordSpec = object.spec()?;
    let keys = [("password", "value")];
    let layout = Layout::new(
        "kubernetes.io/basic-auth",
        keys,
        spec.secret_template.as_ref(),
    )?;
    let rules = password::Rules::of(&spec)?;
    once(pass, object, &layout, async || Ok([rules.generate()?])).await
}

pub async fn rsa_key(pass: &Pass<'_>, object: &Object) -> Result<(), Problem> {
    let spec: RsaKeySpec = object.spec()?;
    let keys = [("pub.pem", "publicKey"), ("key.pem", "privateKey")];
    let layout = Layout::new(OPAQUE, keys, spec.secret_template.as_ref())?;
    once(pass, object, &layout, async || {
        let key = Key::generate(key::BITS_2048).await?;
        Ok([key.public_pem(), key.private_pem()?])
    })
    .await
}

pub async fn ssh_key(pass: &Pass<'_>, object: &Object) -> Result<(), Problem> {
    let spec: SshKeySpec = object.spec()?;
    let keys = [
        ("ssh-authorizedkey", "authorizedKey"),
        ("ssh-privatekey", "privateKey"),
    ];
    let layout = Layout::new(
        "kubernetes.io/ssh-auth",
        keys,
        spec.secret_template.as_ref(),
    )?;
    once(pass, object, &layout, async || {
        let key = Key::generate(key::BITS_2048).await?;
        Ok([key.authorized_key()?, key.private_pem()?])
    })
    .await
}

async fn once<const N: usize>(
    pass: &Pass<'_>,
    object: &Object,
    layout: &Layout<N>,
    generate: impl AsyncFnOnce() -> Result<Values<N>, Problem>,
) -> Result<(), Problem> {
    let existing = pass.own_secret(object).await?;
    let holding = pass.holding(object, existing.as_ref(), layout)?;
    let new = match holding {
        Holding::Value(_) => None,
        _ => Some(layout.fill(&generate().await?)),
    };
    pass.keep(object, (existing, holding), layout, new)
        .await
        .map(drop)
}

pub async fn certificate(pass: &Pass<'_>, object: &Object) -> Result<(), Problem> {
    let spec: CertificateSpec = object.spec()?;
    let keys = [("crt.pem", "certificate"), ("key.pem", "privateKey")];
    let layout = Layout::new(OPAQUE, keys, spec.secret_template.as_ref())?;
    let request = Request::of(&spec)?;
    let existing = pass.own_secret(object).await?;
    let is_due = |secret| certificate::renewal(secret).is_some_and(|at| at <= Timestamp::now());
    let holding = pass.holding(object, existing.as_ref(), &layout)?;
    let new = match (&existing, &holding) {
        (Some(secret), Holding::Value(_)) if !is_due(secret) => None,
        _ => {
            let authority = match request.authority {
                Some(name) => Some(Authority::read(name, &authority(pass, name).await?)?),
                None => None,
            };
            let key = Key::generate(key::BITS_3072).await?;
            let certificate = request.sign(&key, authority.as_ref(), Timestamp::now())?;
            Some(layout.fill(&[certificate, key.private_pem()?]))
        }
    };
    let secret = pass.keep(object, (existing, holding), &layout, new).await?;
    if let Some(at) = certificate::renewal(&secret) {
        let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
        pass.again.set(Again::After(left.min(LONGEST_SLEEP)));
    }
    Ok(())
}

async fn authority(pass: &Pass<'_>, name: &str) -> Result<Secret, Problem> {
    if !is_name(name) || name == pass.job.at.name {
        return Err(Problem::Invalid(format!(
            "spec.caRef.name must name another Secret, not {name:?}"
        )));
    }
    let at = pass.job.at.beside(name);
    pass.secret(&at).await?.ok_or_else(|| {
        if pass.cache.has(Kind::Certificate, &at) {
            Problem::Waiting(format!("Certificate {name}, its CA, has no Secret yet"))
        } else {
            Problem::Missing(format!(
                "Secret {name} does not exist: create it, or a Certificate of that name with isCA"
            ))
        }
    })
}
