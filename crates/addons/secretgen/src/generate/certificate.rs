//! Signing certificates, and reading those that exist.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::secretgen::CertificateSpec;
use pem::Pem;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;

use super::key::Key;
use crate::error::Error;

const DEFAULT_DAYS: i64 = 365;
const MAX_DAYS: i64 = 36_500;

/// A certificate that is ready to be signed.
pub struct Request<'a> {
    /// The Secret of its CA; without one it signs itself.
    pub authority: Option<&'a str>,
    params: CertificateParams,
    days: i64,
}

impl<'a> Request<'a> {
    pub fn of(spec: &'a CertificateSpec) -> Result<Self, Error> {
        let invalid = |message: String| Err(Error::Invalid(message));
        let is_ca = spec.is_ca.unwrap_or_default();
        let authority = spec.ca_ref.as_ref().map(|secret| secret.name.as_str());
        if authority.is_none() && !is_ca {
            return invalid("set spec.caRef to the Secret that signs it, or spec.isCA".to_owned());
        }
        let days = spec.duration.unwrap_or(DEFAULT_DAYS);
        if !(1..=MAX_DAYS).contains(&days) {
            return invalid(format!(
                "spec.duration must be between 1 and {MAX_DAYS} days, not {days}"
            ));
        }
        let is_host =
            |name: &&String| !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic());
        if let Some(name) = spec.alternative_names.iter().find(|name| !is_host(name)) {
            return invalid(format!(
                "spec.alternativeNames: {name:?} is neither an ASCII DNS name nor an IP address"
            ));
        }
        let mut params =
            CertificateParams::new(spec.alternative_names.clone()).map_err(Error::generate)?;
        let given = |text: &'a Option<String>| text.as_deref().filter(|text| !text.is_empty());
        params.distinguished_name = DistinguishedName::new();
        let organization = given(&spec.organization).unwrap_or("secretgen");
        params
            .distinguished_name
            .push(DnType::OrganizationName, organization);
        if let Some(name) = given(&spec.common_name) {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        for usage in &spec.extended_key_usage {
            params.insert_extended_key_usage(match usage.as_str() {
                "server_auth" => ExtendedKeyUsagePurpose::ServerAuth,
                "client_auth" => ExtendedKeyUsagePurpose::ClientAuth,
                _ => {
                    return invalid(format!(
                        "spec.extendedKeyUsage: {usage:?} is neither server_auth nor client_auth"
                    ));
                }
            });
        }
        if is_ca {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        } else {
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![
                KeyUsagePurpose::DigitalSignature,
                KeyUsagePurpose::KeyEncipherment,
            ];
            if params.extended_key_usages.is_empty() {
                params
                    .extended_key_usages
                    .push(ExtendedKeyUsagePurpose::ServerAuth);
            }
        }
        // Subjects in a chain are often alike, and only the key IDs tell who signed whom.
        params.use_authority_key_identifier_extension = true;
        Ok(Self {
            authority,
            params,
            days,
        })
    }

    /// The certificate, as PEM.
    pub fn sign(
        &self,
        key: &Key,
        authority: Option<&Authority>,
        now: Timestamp,
    ) -> Result<String, Error> {
        let mut params = self.params.clone();
        params.not_before =
            OffsetDateTime::from_unix_timestamp(now.as_second()).map_err(Error::generate)?;
        params.not_after = params.not_before + time::Duration::days(self.days);
        let Some(authority) = authority else {
            return Ok(params.self_signed(&key.0).map_err(Error::generate)?.pem());
        };
        let signed = params
            .signed_by(&key.0, &authority.issuer)
            .map_err(Error::generate)?;
        // rcgen keeps one value of each attribute, and a chain with another issuer name is void.
        if parse(signed.der()).is_none_or(|signed| signed.issuer().as_raw() != authority.subject) {
            return Err(Error::Missing(
                "the CA's subject repeats an attribute, such as OU or DC, which is not supported: use an intermediate CA without that".to_owned(),
            ));
        }
        Ok(signed.pem())
    }
}

/// A CA that can sign.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    subject: Vec<u8>,
}

impl Authority {
    /// Finds a private key and its certificate, under whichever keys the Secret has them.
    pub fn read(name: &str, secret: &Secret) -> Result<Self, Error> {
        let unusable = |why: &str| Error::Missing(format!("Secret {name} cannot sign: {why}"));
        let key = blocks(secret, "PRIVATE KEY")
            .find_map(|block| KeyPair::try_from(block.contents()).ok());
        let key = key.ok_or_else(|| unusable("it has no unencrypted private key in PEM"))?;
        let fits = |der: &[u8]| {
            parse(der).is_some_and(|found| {
                *found.public_key().subject_public_key.data == *key.der_bytes()
            })
        };
        let block = blocks(secret, "CERTIFICATE").find(|block| fits(block.contents()));
        let certificate = block.as_ref().and_then(|block| parse(block.contents()));
        let certificate =
            certificate.ok_or_else(|| unusable("it has no PEM certificate for its private key"))?;
        if !certificate.is_ca() {
            return Err(unusable("its certificate is not a CA's"));
        }
        if certificate.validity().not_after.timestamp() < Timestamp::now().as_second() {
            return Err(unusable("its certificate has expired"));
        }
        let issuer = Issuer::from_ca_cert_der(&certificate.as_raw().into(), key);
        Ok(Self {
            issuer: issuer.map_err(|error| unusable(&error.to_string()))?,
            subject: certificate.subject().as_raw().to_vec(),
        })
    }
}

/// When the Secret's certificate has spent two thirds of its life. A CA is never renewed, because
/// all who trust it would have to be told.
pub fn renewal(secret: &Secret) -> Option<Timestamp> {
    // A template may hold other certificates as text; ours is the one that was made last.
    let lives = blocks(secret, "CERTIFICATE").filter_map(|block| {
        let certificate = parse(block.contents())?;
        let validity = certificate.validity();
        let (start, end) = (
            validity.not_before.timestamp(),
            validity.not_after.timestamp(),
        );
        Some((start, end, certificate.is_ca()))
    });
    let (start, end, _) = lives.max().filter(|(.., is_ca)| !is_ca)?;
    Timestamp::from_second(start + (end - start) * 2 / 3).ok()
}

fn blocks(secret: &Secret, label: &str) -> impl Iterator<Item = Pem> {
    let values = secret.data.iter().flat_map(|data| data.values());
    let blocks = values.flat_map(|value| pem::parse_many(&value.0).unwrap_or_default());
    blocks.filter(move |block| block.tag().ends_with(label))
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der)
        .ok()
        .map(|(_, certificate)| certificate)
}
