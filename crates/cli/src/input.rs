//! Files that the user hands over, as any editor saves them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::Value;

use crate::failure::{Failure, Result};

const MAX_MIB: u64 = kbind_text::yaml::MAX_BYTES as u64 >> 20;

/// The bytes of a file, or of standard input for `-`.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        if source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_MIB << 20 {
            return Err(io::Error::other(format!("it is larger than {MAX_MIB} MiB")));
        }
        Ok(bytes)
    };
    read().map_err(|e| {
        Failure::new(format!("cannot read {}: {e}", path.display()))
            .next("Check the path, and that you may read the file.")
    })
}

/// The objects of a YAML or JSON file, read as kubectl does.
pub fn objects(path: &Path) -> Result<Vec<Value>> {
    let documents = kbind_text::yaml::documents(&bytes(path)?).map_err(|e| {
        Failure::new(format!("cannot read {}: {e}", path.display()))
            .next("Correct the file and try again.")
    })?;
    let items = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    Ok(documents.into_iter().flat_map(items).collect())
}

/// A PEM file that has at least one certificate.
pub fn certificates(path: &Path) -> Result<Vec<u8>> {
    let bytes = bytes(path)?;
    let pem = kbind_text::yaml::text(&bytes)
        .unwrap_or_default()
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .into_bytes();
    if reqwest::Certificate::from_pem_bundle(&pem)
        .unwrap_or_default()
        .is_empty()
    {
        return Err(
            Failure::new(format!("{} holds no PEM certificate", path.display()))
                .next("Give a file with a -----BEGIN CERTIFICATE----- block."),
        );
    }
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pem_file_has_plain_line_ends_however_it_was_saved() {
        let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        for end in ["\n", "\r\n", "\r"] {
            std::fs::write(&file, format!("\u{feff}{}", pem.replace('\n', end))).unwrap();
            assert_eq!(certificates(file.path()).unwrap(), pem.as_bytes());
        }
    }
}
