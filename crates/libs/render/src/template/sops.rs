//! Decrypts the YAML files of sops, with age keys.
//!
//! Each value is sealed with AES-GCM under the file's own key, and with its path as additional data.
//! A sealed SHA-512 over all values, in the file's order, shows that none was added or removed.

use std::fmt;

use aes_gcm::aead::{Aead, Payload, consts::U32};
use aes_gcm::{AesGcm, KeyInit, aes::Aes256};
use age::x25519::Identity;
use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_api::packages::Sops;
use kbind_text::yaml;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256, Sha512};

use super::{Step, or_root, stream};
use crate::{Error, Result, blocking, fail, within};

const MAX_KEYS: usize = 64;
const MAX_FILE: usize = 2 << 20;

type Cipher = AesGcm<Aes256, U32>;

/// A value whose maps keep the order of the file.
#[derive(Deserialize)]
#[serde(untagged)]
enum Node {
    Map(#[serde(deserialize_with = "entries")] Vec<(String, Node)>),
    List(Vec<Node>),
    Scalar(Value),
}

fn entries<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Vec<(String, Node)>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Node)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(
            self,
            mut map: A,
        ) -> std::result::Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Entries)
}

impl Step<'_> {
    pub(super) async fn sops(&mut self, sops: &Sops) -> Result<()> {
        let secret = match (
            &sops.pgp,
            sops.age
                .as_ref()
                .and_then(|age| age.private_keys_secret_ref.as_ref()),
        ) {
            (None, Some(secret)) => &secret.name,
            (Some(_), _) => {
                return fail("sops with PGP is not supported; encrypt the files for an age key");
            }
            (None, None) => return fail("sops needs age.privateKeysSecretRef"),
        };
        let texts: Vec<_> = self
            .inputs
            .secret(secret)?
            .values()
            .filter_map(|it| yaml::text(it).ok())
            .collect();
        let lines = texts.iter().flat_map(|text| text.lines());
        let keys: Vec<Identity> = lines
            .filter_map(|line| line.trim().parse().ok())
            .take(MAX_KEYS)
            .collect();
        if keys.is_empty() {
            return fail(format!(
                "Secret {secret} has no line that is an AGE-SECRET-KEY"
            ));
        }
        let before = self.files.clone();
        for folder in &or_root(&sops.paths) {
            for (path, content) in before.under(&before.existing(folder)?) {
                if let Some((name, ending @ ("yml" | "yaml"))) = path.rsplit_once(".sops.")
                    && !name.is_empty()
                    && !name.ends_with('/')
                {
                    let (content, keys) = (content.clone(), keys.clone());
                    let documents = blocking(move || decrypt(&content, &keys))
                        .await
                        .map_err(within(path))?;
                    self.files.remove(path);
                    self.files
                        .insert(&format!("{name}.{ending}"), stream(&documents))?;
                }
            }
        }
        Ok(())
    }
}

fn decrypt(file: &[u8], keys: &[Identity]) -> Result<Vec<Value>> {
    if file.len() > MAX_FILE {
        return fail(format!("it is larger than {} MiB", MAX_FILE >> 20));
    }
    let unreadable = |error: yaml::Error| Error(error.to_string());
    let metadata = yaml::documents(file)
        .map_err(unreadable)?
        .into_iter()
        .next()
        .unwrap_or_default();
    let metadata = metadata
        .get("sops")
        .ok_or(Error("sops has not encrypted it".into()))?;
    let wrapped = metadata["age"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| entry["enc"].as_str())
        .take(MAX_KEYS);
    let key = wrapped
        .flat_map(|text| {
            keys.iter()
                .filter_map(|key| age::decrypt(key, text.as_bytes()).ok())
        })
        .next();
    let cipher = key.and_then(|key| Cipher::new_from_slice(&key).ok());
    let mut reader = Reader {
        cipher: cipher.ok_or(Error("it is not encrypted for any of the age keys".into()))?,
        sum: Sha512::new(),
        sums_plain: metadata["mac_only_encrypted"] != true,
    };
    if !reader.sums_plain {
        reader.sum.update(Sha256::digest("sops"));
    }
    let mut documents = Vec::new();
    for mut node in yaml::typed::<Node>(file).map_err(unreadable)? {
        if let Node::Map(entries) = &mut node {
            entries.retain(|(key, _)| key != "sops");
        }
        documents.extend(reader.read(node, "")?);
    }
    let text = |field: &str| metadata[field].as_str().unwrap_or_default();
    let (expected, _) = reader.open(text("mac"), text("lastmodified"))?;
    if hex::encode_upper(reader.sum.finalize()) == expected {
        Ok(documents)
    } else {
        Err(tampered())
    }
}

fn tampered() -> Error {
    Error("it has been changed since sops encrypted it".into())
}

struct Reader {
    cipher: Cipher,
    sum: Sha512,
    sums_plain: bool,
}

impl Reader {
    /// It gives `None` for a comment, which sops turns into an item where it stands in a list.
    fn read(&mut self, node: Node, path: &str) -> Result<Option<Value>> {
        Ok(Some(match node {
            Node::Map(entries) => {
                let mut fields = Map::new();
                for (key, node) in entries {
                    let value = self.read(node, &format!("{path}{key}:"))?;
                    fields.extend(value.map(|value| (key, value)));
                }
                fields.into()
            }
            Node::List(items) => items
                .into_iter()
                .filter_map(|item| self.read(item, path).transpose())
                .collect::<Result<_>>()?,
            Node::Scalar(Value::String(sealed)) if sealed.starts_with("ENC[AES256_GCM,") => {
                let (text, kind) = self.open(&sealed, path)?;
                if kind == "comment" {
                    return Ok(None);
                }
                self.sum.update(&text);
                match kind {
                    "int" | "float" | "bool" => {
                        text.to_lowercase().parse().map_err(|_| tampered())?
                    }
                    _ => text.into(),
                }
            }
            Node::Scalar(plain) => {
                match &plain {
                    _ if !self.sums_plain => {}
                    Value::String(text) => self.sum.update(text),
                    Value::Bool(value) => self.sum.update(if *value { "True" } else { "False" }),
                    Value::Number(number) => {
                        self.sum.update(number.to_string().trim_end_matches(".0"));
                    }
                    _ => {}
                }
                plain
            }
        }))
    }

    /// The text and the type of `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.
    fn open<'a>(&self, sealed: &'a str, context: &str) -> Result<(String, &'a str)> {
        let part = |name: &str| {
            sealed
                .trim_end_matches(']')
                .split(',')
                .find_map(|part| part.strip_prefix(name))
        };
        let bytes = |name| BASE64_STANDARD.decode(part(name)?).ok();
        let opened = || {
            let message = [bytes("data:")?, bytes("tag:")?].concat();
            let nonce: [u8; 32] = bytes("iv:")?.try_into().ok()?;
            let plain = self.cipher.decrypt(
                &nonce.into(),
                Payload {
                    msg: &message,
                    aad: context.as_bytes(),
                },
            );
            Some((String::from_utf8(plain.ok()?).ok()?, part("type:")?))
        };
        opened().ok_or_else(tampered)
    }
}
