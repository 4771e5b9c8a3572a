//! RSA keys, in the encodings that OpenSSL and OpenSSH read.

use pem::{EncodeConfig, LineEnding, Pem};
use pkcs1::RsaPublicKey;
use pkcs8::PrivateKeyInfo;
use rcgen::{KeyPair, PKCS_RSA_SHA256, PublicKeyData, RsaKeySize};
use ssh_key::{Mpint, PublicKey, public};

use crate::error::Error;

pub const BITS_2048: RsaKeySize = RsaKeySize::_2048;
pub const BITS_3072: RsaKeySize = RsaKeySize::_3072;

pub struct Key(pub KeyPair);

impl Key {
    pub async fn generate(size: RsaKeySize) -> Result<Self, Error> {
        let search = move || KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, size);
        let found = tokio::task::spawn_blocking(search)
            .await
            .map_err(Error::generate)?;
        found.map(Self).map_err(Error::generate)
    }

    /// PKCS #1.
    pub fn private_pem(&self) -> Result<String, Error> {
        let wrapped = PrivateKeyInfo::try_from(self.0.serialized_der()).map_err(Error::generate)?;
        Ok(to_pem("RSA PRIVATE KEY", wrapped.private_key))
    }

    /// SubjectPublicKeyInfo.
    pub fn public_pem(&self) -> String {
        to_pem("PUBLIC KEY", &self.0.subject_public_key_info())
    }

    /// A line of `authorized_keys`.
    pub fn authorized_key(&self) -> Result<String, Error> {
        let numbers = RsaPublicKey::try_from(self.0.public_key_raw()).map_err(Error::generate)?;
        let line = || {
            let exponent = positive(numbers.public_exponent.as_bytes())?;
            let modulus = positive(numbers.modulus.as_bytes())?;
            let key = public::RsaPublicKey::new(exponent, modulus)?;
            PublicKey::from(public::KeyData::Rsa(key)).to_openssh()
        };
        Ok(line().map_err(Error::generate)? + "\n")
    }
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}

/// SSH's integers are signed.
fn positive(digits: &[u8]) -> ssh_key::Result<Mpint> {
    let needs_sign = digits.first().is_some_and(|first| *first >= 0x80);
    let sign: &[u8] = if needs_sign { &[0] } else { &[] };
    Ok(Mpint::from_bytes(&[sign, digits].concat())?)
}
