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
use kbind_client::Object;

use self::certificate::{Authority, Request};
use self::history::Holding;
use self::key::Key;
use self::layout::{Layout, Values};
use crate::error::Error;
use crate::kind::{Kind, is_name};
use crate::owner::Owner;
use crate::reconcile::Reconcile;
use crate::secret::OPAQUE;

/// A timer does not count the time that a machine is suspended, so the clock is read this often.
const LONGEST_SLEEP: Duration = Duration::from_hours(12);

pub async fn password(reconcile: &Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let spec: PasswordSpec = object.spec()?;
    let keys = [("password", "value")];
    let layout = Layout::new(
        "kubernetes.io/basic-auth",
        keys,
        spec.secret_template.as_ref(),
    )?;
    let rules = password::Rules::of(&spec)?;
    once(reconcile, object, &layout, async || Ok([rules.generate()?])).await
}

pub async fn rsa_key(reconcile: &Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let spec: RsaKeySpec = object.spec()?;
    let keys = [("pub.pem", "publicKey"), ("key.pem", "privateKey")];
    let layout = Layout::new(OPAQUE, keys, spec.secret_template.as_ref())?;
    once(reconcile, object, &layout, async || {
        let key = Key::generate(key::BITS_2048).await?;
        Ok([key.public_pem(), key.private_pem()?])
    })
    .await
}

pub async fn ssh_key(reconcile: &Reconcile<'_>, object: &Object) -> Result<(), Error> {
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
    once(reconcile, object, &layout, async || {
        let key = Key::generate(key::BITS_2048).await?;
        Ok([key.authorized_key()?, key.private_pem()?])
    })
    .await
}

async fn once<const N: usize>(
    reconcile: &Reconcile<'_>,
    object: &Object,
    layout: &Layout<N>,
    generate: impl AsyncFnOnce() -> Result<Values<N>, Error>,
) -> Result<(), Error> {
    let existing = reconcile.own_secret(object).await?;
    let holding = reconcile.holding(object, existing.as_ref(), layout)?;
    let new = match holding {
        Holding::Value(_) => None,
        _ => Some(layout.fill(&generate().await?)),
    };
    reconcile
        .write_value(object, (existing, holding), layout, new)
        .await
        .map(drop)
}

pub async fn certificate(reconcile: &Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let spec: CertificateSpec = object.spec()?;
    let keys = [("crt.pem", "certificate"), ("key.pem", "privateKey")];
    let layout = Layout::new(OPAQUE, keys, spec.secret_template.as_ref())?;
    let request = Request::of(&spec)?;
    let existing = reconcile.own_secret(object).await?;
    let is_due = |secret| certificate::renewal(secret).is_some_and(|at| at <= Timestamp::now());
    let holding = reconcile.holding(object, existing.as_ref(), &layout)?;
    let new = match (&existing, &holding) {
        (Some(secret), Holding::Value(_)) if !is_due(secret) => None,
        _ => {
            let authority = match request.authority {
                Some(name) => Some(Authority::read(name, &authority(reconcile, name).await?)?),
                None => None,
            };
            let key = Key::generate(key::BITS_3072).await?;
            let certificate = request.sign(&key, authority.as_ref(), Timestamp::now())?;
            Some(layout.fill(&[certificate, key.private_pem()?]))
        }
    };
    let secret = reconcile
        .write_value(object, (existing, holding), &layout, new)
        .await?;
    if let Some(at) = certificate::renewal(&secret) {
        let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
        reconcile.requeue_after(left.min(LONGEST_SLEEP));
    }
    Ok(())
}

async fn authority(reconcile: &Reconcile<'_>, name: &str) -> Result<Secret, Error> {
    if !is_name(name) || name == &*reconcile.request.key.name {
        return Err(Error::Invalid(format!(
            "spec.caRef.name must name another Secret, not {name:?}"
        )));
    }
    let at = reconcile.request.key.with_name(name);
    reconcile.secret(&at).await?.ok_or_else(|| {
        if reconcile
            .caches
            .writer(Kind::Certificate)
            .cache
            .last_read(&at)
            .is_some()
        {
            Error::Waiting(format!("Certificate {name}, its CA, has no Secret yet"))
        } else {
            Error::Missing(format!(
                "Secret {name} does not exist: create it, or a Certificate of that name with isCA"
            ))
        }
    })
}
