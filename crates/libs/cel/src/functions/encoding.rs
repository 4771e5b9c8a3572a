//! Base64, JSON, and kro's hashes and seeded values.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use md5::Md5;
use sha2::{Digest, Sha256};

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, VALUE, Value as V, int};
use crate::json::{from_json, to_json};

pub const NAMES: &str = "base64.encode base64.decode json.marshal json.unmarshal hash.sha256 \
    hash.md5 hash.fnv64a random.seededString random.seededInt";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    budget.steps(4)?;
    Ok(match (name, operands) {
        ("base64.encode", [V::Bytes(bytes)]) => budget.text(&BASE64.encode(bytes))?,
        ("base64.encode", [V::String(text)]) => budget.text(&BASE64.encode(&**text))?,
        ("base64.decode", [V::String(text)]) => {
            let bytes = BASE64.decode(text.replace(['\r', '\n'], ""));
            budget.bytes(&bytes.or(Err(Refusal::Because("it is not base64")))?)?
        }
        ("json.marshal", [value]) => {
            budget.weigh(value)?;
            let json = to_json(value)?.ok_or(Refusal::Because("it has no value"))?;
            let mut text = Paid(Vec::new(), budget);
            let written = serde_json::to_writer(&mut text, &json);
            let Paid(text, budget) = text;
            budget.spend(VALUE)?;
            written.or(Err(OUT_OF_RANGE))?;
            String::from_utf8_lossy(&text).as_ref().into()
        }
        ("json.unmarshal", [V::String(text)]) => {
            // It is held twice for a moment, and an object takes the room of many values.
            let values = text.matches([',', ':', '[']).count() + 8 * text.matches('{').count();
            budget.spend(2 * (text.len() + values * VALUE))?;
            let json = serde_json::from_str(text);
            from_json(&json.or(Err(Refusal::Because("it is not JSON")))?)
        }
        ("hash.sha256", [V::String(text)]) => budget.bytes(&Sha256::digest(&**text))?,
        ("hash.md5", [V::String(text)]) => budget.bytes(&Md5::digest(&**text))?,
        ("hash.fnv64a", [V::String(text)]) => {
            let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            budget.bytes(&text.bytes().fold(0xcbf2_9ce4_8422_2325, mix).to_be_bytes())?
        }
        ("random.seededString", [V::Int(length), V::String(seed)]) => {
            let length = usize::try_from(*length).ok().filter(|length| *length > 0);
            let length = length.ok_or(OUT_OF_RANGE)?;
            budget.spend(length)?;
            // Each four bytes of the hash give a character, so in kro too it repeats after eight.
            let hash = Sha256::digest(&**seed);
            let digit = |word: &[u8; 4]| char::from_digit(u32::from_be_bytes(*word) % 36, 36);
            let eight: String = hash.as_chunks().0.iter().filter_map(digit).collect();
            eight.repeat(length.div_ceil(8))[..length].into()
        }
        ("random.seededInt", [V::Int(least), V::Int(end), V::String(seed)]) => {
            if least >= end {
                return Err(OUT_OF_RANGE);
            }
            let drawn = u64::from_be_bytes(Sha256::digest(&**seed).as_chunks().0[0]);
            int(i128::from(*least) + i128::from(drawn % end.abs_diff(*least)))?
        }
        _ => return Err(Refusal::Types),
    })
}

/// A buffer that pays as it grows, since escapes can make JSON six times as long as its text.
struct Paid<'a>(Vec<u8>, &'a mut Budget);

impl std::io::Write for Paid<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.1.spend(bytes.len()).map_err(std::io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
