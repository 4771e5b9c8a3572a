//! Paths into a manifest, as kapp's rules write them.

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Part {
    Key(String),
    Index { index: usize },
    All { all_indexes: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Part>")]
pub struct Path(pub Vec<Part>);

impl TryFrom<Vec<Part>> for Path {
    type Error = &'static str;

    fn try_from(parts: Vec<Part>) -> Result<Self, Self::Error> {
        if (1..=32).contains(&parts.len()) {
            Ok(Self(parts))
        } else {
            Err("a path must have 1 to 32 parts")
        }
    }
}

impl Path {
    /// The parts have spaces between them, and `*` stands for every index.
    pub fn new(text: &str) -> Self {
        let part = |word: &str| match word {
            "*" => Part::All { all_indexes: true },
            key => Part::Key(key.to_owned()),
        };
        Self(text.split(' ').map(part).collect())
    }

    /// One path for each item that `value` has in the lists on the way.
    pub fn expand(&self, value: &Value) -> Vec<Self> {
        let mut found = vec![(Vec::new(), value)];
        for part in &self.0 {
            let mut next = Vec::new();
            for (path, value) in found {
                let items = value.as_array().into_iter().flatten().enumerate();
                let inner: Vec<_> = match part {
                    Part::Key(key) => vec![(part.clone(), &value[key])],
                    _ => items
                        .map(|(index, item)| (Part::Index { index }, item))
                        .filter(|(at, _)| {
                            matches!(part, Part::All { all_indexes: true }) || at == part
                        })
                        .collect(),
                };
                next.extend(
                    inner
                        .into_iter()
                        .map(|(part, value)| ([&path[..], &[part]].concat(), value)),
                );
            }
            found = next;
        }
        found.into_iter().map(|(path, _)| Self(path)).collect()
    }

    pub fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(value, |value, part| match part {
            Part::Key(key) => value.get(key),
            Part::Index { index } => value.get(index),
            Part::All { .. } => None,
        })
    }

    /// The place at this path, with the maps on the way made where they are missing.
    pub fn entry<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(value, |value, part| match part {
            Part::Key(key) => {
                if value.is_null() {
                    *value = json!({});
                }
                Some(value.as_object_mut()?.entry(key).or_insert(Value::Null))
            }
            Part::Index { index } => value.get_mut(index),
            Part::All { .. } => None,
        })
    }

    pub fn set(&self, value: &mut Value, content: Value) {
        if let Some(place) = self.entry(value) {
            *place = content;
        }
    }

    pub fn remove(&self, value: &mut Value) {
        if let Some((Part::Key(key), parents)) = self.0.split_last()
            && self.get(value).is_some()
            && let Some(Value::Object(fields)) = Self(parents.to_vec()).entry(value)
        {
            fields.remove(key);
        }
    }
}
