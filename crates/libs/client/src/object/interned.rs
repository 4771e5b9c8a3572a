//! Text that many objects have, kept once: keys, finalizers and field sets, and the spec and status
//! that an object has in common with its copy.

use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// How much is parsed of a value that nests too deep.
const UPPER_LEVELS: usize = 16;

/// One reference to each text that is in use.
fn texts() -> MutexGuard<'static, HashSet<Arc<str>>> {
    static TEXTS: LazyLock<Mutex<HashSet<Arc<str>>>> = LazyLock::new(Mutex::default);
    TEXTS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "Box<str>")]
pub struct Text(Arc<str>);

impl Text {
    pub fn new(text: &str) -> Self {
        let mut texts = texts();
        Self(texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            texts.insert(text.clone());
            text
        }))
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::new("")
    }
}

impl From<Box<str>> for Text {
    fn from(text: Box<str>) -> Self {
        Self::new(&text)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        // The reference goes under the lock, or two threads could each leave the text to the other.
        let mut texts = texts();
        let text = std::mem::take(&mut self.0);
        if Arc::strong_count(&text) == 2 {
            texts.remove(&text);
        }
    }
}

/// A JSON value, as the bytes that the API server sent.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Box<RawValue>")]
pub struct Json(Text);

impl Json {
    pub fn new(raw: &RawValue) -> Self {
        Self(Text::new(raw.get()))
    }

    pub fn get(&self) -> &str {
        &self.0
    }

    /// The value, and whether that is all of it. An API server accepts values that nest too deep to
    /// be parsed, and of those this gives the upper levels.
    pub fn parse(&self) -> (Value, bool) {
        match serde_json::from_str(self.get()) {
            Ok(value) => (value, true),
            Err(_) => (upper_levels(self.get(), UPPER_LEVELS), false),
        }
    }
}

impl From<Box<RawValue>> for Json {
    fn from(raw: Box<RawValue>) -> Self {
        Self::new(&raw)
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self(Text::new(&value.to_string()))
    }
}

fn upper_levels(json: &str, levels: usize) -> Value {
    let below = |raw: &RawValue| upper_levels(raw.get(), levels - 1);
    let value = match json.as_bytes().first() {
        Some(b'{' | b'[') if levels == 0 => Ok(Value::Null),
        Some(b'{') => serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
            .map(|fields| fields.into_iter().map(|(k, v)| (k, below(v))).collect()),
        Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(json)
            .map(|items| items.into_iter().map(below).collect()),
        _ => serde_json::from_str(json),
    };
    value.unwrap_or_default()
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(self.get()).map_err(S::Error::custom)?;
        raw.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::Object;

    #[test]
    fn an_object_and_its_copy_share_their_content_and_it_goes_with_the_last_of_them() {
        let is_kept = || texts().contains(r#"{"password":"x"}"#);
        let [source, copy] = ["here", "there"].map(|namespace| {
            let metadata = json!({"namespace": namespace, "name": "a"});
            Object::from_value(&json!({"metadata": metadata, "data": {"password": "x"}})).unwrap()
        });
        let address = |object: &Object| object.field("data").unwrap().as_ptr();
        assert_eq!(address(&source), address(&copy));
        drop(source);
        assert!(is_kept());
        drop(copy);
        assert!(!is_kept());
    }
}
