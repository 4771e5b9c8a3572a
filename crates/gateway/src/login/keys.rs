//! The keys that sign logins and seal logins in progress: from flags, files or a Secret.
//!
//! Each is a list. The first key writes and all of them read, which is how one is rotated.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kbind_client::Failure;
use kbind_service::Service;
use kube::{Api, api::PostParams};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::random;
use crate::{
    config::{Misconfigured, read_text},
    error::{Error, Result},
    flags::KeyFlags,
};

const SIGNING: &str = "signingKey";
const ENCRYPTION: &str = "encryptionKey";
const RELOAD: Duration = Duration::from_secs(5);

/// A list of keys, which is never empty.
#[derive(Clone)]
pub struct Ring(Vec<Vec<u8>>);

impl Ring {
    fn parse(what: &str, text: &str, least: usize) -> Result<Self, Misconfigured> {
        let decode = |key: &str| {
            // Whichever alphabet, padded or not, and folded as `openssl rand -base64` folds it.
            let key: String = key.chars().filter(|c| !c.is_whitespace()).collect();
            match BASE64_URL_SAFE_NO_PAD.decode(
                key.trim_end_matches('=')
                    .replace('+', "-")
                    .replace('/', "_"),
            ) {
                Ok(key) if key.len() >= least => Ok(key),
                _ => Err(Misconfigured(format!(
                    "the {what} key must be at least {least} bytes in base64, such as `openssl rand -base64 32` prints; part several keys with commas"
                ))),
            }
        };
        text.trim()
            .trim_end_matches(',')
            .split(',')
            .map(decode)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn current(&self) -> &[u8] {
        &self.0[0]
    }

    pub fn all(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }
}

pub struct Keys {
    pub signing: Ring,
    encryption: Ring,
}

impl Keys {
    fn parse(signing: &str, encryption: Option<&str>) -> Result<Self, Misconfigured> {
        let signing = Ring::parse("signing", signing, 32)?;
        let encryption = encryption.map_or_else(
            || Ok(signing.clone()),
            |text| Ring::parse("encryption", text, 16),
        )?;
        Ok(Self {
            signing,
            encryption,
        })
    }

    #[cfg(test)]
    pub fn of(signing: &[u8], encryption: &[u8]) -> Self {
        let ring = |seeds: &[u8]| Ring(seeds.iter().map(|seed| vec![*seed; 32]).collect());
        Self {
            signing: ring(signing),
            encryption: ring(encryption),
        }
    }

    /// Text that only a gateway can read, for one purpose and until `expiry`.
    pub fn seal(&self, purpose: &str, value: &impl Serialize, expiry: Timestamp) -> Result<String> {
        let sealed = || {
            let mut bytes = serde_json::to_vec(&(expiry.as_second(), value)).ok()?;
            let nonce = cipher(self.encryption.current(), purpose)?
                .seal_in_place_append_tag(Aad::empty(), &mut bytes)
                .ok()?;
            bytes.extend(nonce.as_ref());
            Some(BASE64_URL_SAFE_NO_PAD.encode(bytes))
        };
        sealed().ok_or_else(|| Error::internal("cannot seal the login"))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (sealed, nonce) = bytes.split_last_chunk::<NONCE_LEN>()?;
        let (expiry, value): (i64, T) = self.encryption.all().find_map(|key| {
            let mut sealed = sealed.to_vec();
            let plain = cipher(key, purpose)?
                .open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed)
                .ok()?;
            serde_json::from_slice(plain).ok()
        })?;
        (Timestamp::now().as_second() < expiry).then_some(value)
    }
}

/// Each purpose has a key of its own, derived from the given one.
fn cipher(key: &[u8], purpose: &str) -> Option<RandomizedNonceKey> {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), purpose.as_bytes());
    RandomizedNonceKey::new(&AES_256_GCM, derived.as_ref()).ok()
}

/// A key list that the admin gave.
enum Given {
    Text(SecretString),
    File(PathBuf),
}

impl Given {
    fn of(text: Option<&SecretString>, file: Option<&PathBuf>) -> Option<Self> {
        let text = text.filter(|text| !text.expose_secret().is_empty());
        text.cloned()
            .map(Self::Text)
            .or_else(|| file.cloned().map(Self::File))
    }

    fn read(&self) -> Result<String, Misconfigured> {
        match self {
            Self::Text(text) => Ok(text.expose_secret().to_owned()),
            Self::File(path) => read_text("a key file", path),
        }
    }
}

fn read_given(signing: &Given, encryption: Option<&Given>) -> Result<Keys, Misconfigured> {
    Keys::parse(
        &signing.read()?,
        encryption.map(Given::read).transpose()?.as_deref(),
    )
}

/// The current keys. Those that cannot be read anew stay as they were.
pub struct Keyring {
    keys: watch::Receiver<Option<Arc<Keys>>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Keyring {
    pub fn start(flags: &KeyFlags, service: &Service) -> Result<Self, Misconfigured> {
        let signing = Given::of(
            flags.cookie_signing_key.as_ref(),
            flags.cookie_signing_key_file.as_ref(),
        );
        let encryption = Given::of(
            flags.cookie_encryption_key.as_ref(),
            flags.cookie_encryption_key_file.as_ref(),
        );
        if signing.is_none() && encryption.is_some() {
            return Err(Misconfigured("an encryption key needs a signing key too: --cookie-signing-key or --cookie-signing-key-file".to_owned()));
        }
        let first = signing
            .as_ref()
            .map(|signing| read_given(signing, encryption.as_ref()))
            .transpose()?;
        let (sender, keys) = watch::channel(first.map(Arc::new));
        let secrets = Api::namespaced(service.client.clone(), &service.namespace);
        let name = flags.key_secret.clone();
        let task = tokio::spawn(async move {
            loop {
                let keys = match &signing {
                    Some(signing) => read_given(signing, encryption.as_ref()),
                    None => read_secret(&secrets, &name).await,
                };
                match keys {
                    Ok(keys) => drop(sender.send_replace(Some(Arc::new(keys)))),
                    Err(error) => tracing::warn!(%error, "cannot read the login keys"),
                }
                let pause = if sender.borrow().is_some() {
                    RELOAD
                } else {
                    Duration::from_secs(1)
                };
                tokio::time::sleep(pause).await;
            }
        });
        Ok(Self {
            keys,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn get(&self) -> Result<Arc<Keys>> {
        self.keys.borrow().clone().ok_or_else(|| {
            Error::unavailable("the gateway has not yet been able to read its keys from the provider's API server; try again shortly")
        })
    }

    pub async fn loaded(&self) {
        // The sender lives as long as `self`.
        let _ = self.keys.clone().wait_for(Option::is_some).await;
    }
}

/// Fills the Secret if it has no keys. Of replicas that race, one wins and the others read its keys.
async fn read_secret(secrets: &Api<Secret>, name: &str) -> Result<Keys, Misconfigured> {
    let failed = |failure: Failure| Misconfigured(format!("Secret {name}: {failure}"));
    loop {
        let mut secret = secrets
            .get_opt(name)
            .await
            .map_err(|error| failed(error.into()))?
            .unwrap_or_default();
        let data = secret.data.get_or_insert_default();
        let text = |key| {
            data.get(key)
                .map(|value: &ByteString| String::from_utf8_lossy(&value.0).into_owned())
        };
        if let Some(signing) = text(SIGNING) {
            return Keys::parse(&signing, text(ENCRYPTION).as_deref());
        }
        for key in [SIGNING, ENCRYPTION] {
            let bytes = random::<32>().map_err(|error| Misconfigured(error.message))?;
            data.insert(
                key.to_owned(),
                ByteString(BASE64_STANDARD.encode(bytes).into()),
            );
        }
        let written = match secret.metadata.name.replace(name.to_owned()) {
            Some(_) => secrets.replace(name, &PostParams::default(), &secret).await,
            None => secrets.create(&PostParams::default(), &secret).await,
        };
        match written.map_err(Failure::from) {
            Ok(_) => tracing::info!(secret = name, "made new login keys"),
            Err(failure) if failure.is_conflict() => {}
            Err(failure) => return Err(failed(failure)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_however_it_was_encoded_or_folded() {
        let key = [0xfb; 64];
        let standard = BASE64_STANDARD.encode(key);
        let folded = format!("{}\r\n{}\r\n", &standard[..64], &standard[64..]);
        for text in [
            &standard,
            &folded,
            &BASE64_URL_SAFE_NO_PAD.encode(key),
            &format!("{standard},\n{standard},\n"),
        ] {
            assert_eq!(
                Keys::parse(text, None).unwrap().signing.current(),
                key,
                "{text}"
            );
        }
        for text in [
            "",
            "c2hvcnQ=",
            "not base64!",
            &format!("{standard}\n{standard}"),
        ] {
            assert!(Keys::parse(text, None).is_err(), "{text}");
        }
    }

    #[test]
    fn a_seal_opens_only_for_its_purpose_under_a_listed_key_and_in_time() {
        let keys = Keys::of(&[1], &[1]);
        let sealed = keys.seal("a", &7, Timestamp::MAX).unwrap();
        assert_eq!(Keys::of(&[1], &[2, 1]).open("a", &sealed), Some(7));
        assert_eq!(Keys::of(&[1], &[2]).open::<u8>("a", &sealed), None);
        assert_eq!(keys.open::<u8>("b", &sealed), None);
        assert_eq!(
            keys.open::<u8>("a", &keys.seal("a", &7, Timestamp::now()).unwrap()),
            None
        );
    }
}
