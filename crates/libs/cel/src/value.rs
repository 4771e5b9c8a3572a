//! CEL's values, and how they compare. A clone shares its content.

mod cost;
pub mod duration;
pub mod quantity;
pub mod timestamp;
pub mod url;

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use self::quantity::Quantity;
use self::timestamp::Timestamp;
use self::url::Url;
use crate::Fault;
use crate::budget::Budget;

const TYPES: &str = "null_type bool int uint double string bytes list map optional_type type \
    google.protobuf.Duration google.protobuf.Timestamp kubernetes.Quantity kubernetes.Semver \
    kubernetes.URL kubernetes.NamedFormat net.IP net.CIDR";

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<Vec<Value>>),
    Map(Map),
    Optional(Option<Arc<Value>>),
    Type(&'static str),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    Quantity(Arc<Quantity>),
    Semver(Arc<semver::Version>),
    Url(Arc<Url>),
    Format(&'static str),
    Ip(IpAddr),
    Cidr(IpNet),
    Field(Arc<Field>),
}

/// A value to which a schema gives another type than its JSON has, such as a Secret's data.
///
/// It counts as `typed`, as in Kubernetes. Where that type has no meaning, as in a manifest or for
/// a function that does not take it, it counts as `written`.
#[derive(Debug)]
pub struct Field {
    typed: Value,
    written: Value,
}

impl Value {
    pub(crate) fn field(typed: Self, written: Self) -> Self {
        Self::Field(Arc::new(Field { typed, written }))
    }

    pub fn typed(&self) -> &Self {
        match self {
            Self::Field(field) => &field.typed,
            plain => plain,
        }
    }

    pub fn written(&self) -> &Self {
        match self {
            Self::Field(field) => &field.written,
            plain => plain,
        }
    }

    pub fn optional(content: Option<Self>) -> Self {
        Self::Optional(content.map(Arc::new))
    }

    pub(crate) fn type_named(name: &str) -> Option<Self> {
        let mut types = TYPES.split_whitespace();
        types.find(|known| *known == name).map(Self::Type)
    }

    /// As a condition of a Template, where having no value is false.
    pub fn as_condition(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            Self::Optional(Some(inner)) => inner.as_condition(),
            Self::Optional(None) | Self::Null => Some(false),
            _ => None,
        }
    }

    /// Any number, rounded if need be.
    #[expect(clippy::cast_precision_loss, reason = "CEL rounds here")]
    pub(crate) fn as_double(&self) -> Option<f64> {
        match self.typed() {
            Self::Int(number) => Some(*number as f64),
            Self::Uint(number) => Some(*number as f64),
            Self::Double(number) => Some(*number),
            _ => None,
        }
    }

    /// Any number without a fraction.
    #[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
    pub(crate) fn as_whole(&self) -> Option<i128> {
        match self.written() {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 1e38 => {
                Some(*number as i128)
            }
            _ => None,
        }
    }

    /// How many bytes of text it has at its top.
    pub(crate) fn text_size(&self) -> usize {
        match self.written() {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.size(),
            Self::Semver(version) => version.pre.len(),
            _ => 0,
        }
    }

    /// `None` if the two have no order.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        let order = |left: &Self, right: &Self| match (left, right) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Int(b)) | (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(a.nanos().cmp(&b.nanos())),
            (Self::Int(_) | Self::Uint(_), Self::Int(_) | Self::Uint(_)) => {
                Some(left.as_whole().cmp(&right.as_whole()))
            }
            _ => left.as_double()?.partial_cmp(&right.as_double()?),
        };
        order(self.typed(), other.typed()).or_else(|| order(self.written(), other.written()))
    }

    pub(crate) fn equals(&self, other: &Self, budget: &mut Budget) -> Result<bool, Fault> {
        budget.scan(self.text_size().min(other.text_size()))?;
        Ok(match (self, other) {
            (Self::List(a), Self::List(b)) => {
                a.len() == b.len() && all_equal(a.iter().zip(b.iter()), budget)?
            }
            (Self::Map(a), Self::Map(b)) => {
                let pairs = a.entries().iter().zip(b.entries());
                let pairs = pairs.flat_map(|(a, b)| [(&a.0, &b.0), (&a.1, &b.1)]);
                a.entries().len() == b.entries().len() && all_equal(pairs, budget)?
            }
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => {
                all_equal([(&**a, &**b)].into_iter(), budget)?
            }
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Type(a), Self::Type(b)) | (Self::Format(a), Self::Format(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a.compare(b, budget)?.is_eq(),
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b).is_eq(),
            (Self::Url(a), Self::Url(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            _ => self.compare(other).is_some_and(Ordering::is_eq),
        })
    }

    pub(crate) fn key(&self) -> Option<Key<'_>> {
        match self.written() {
            Self::Bool(flag) => Some(Key::Bool(*flag)),
            Self::String(text) => Some(Key::String(text)),
            Self::Int(_) | Self::Uint(_) => self.as_whole().map(Key::Whole),
            _ => None,
        }
    }
}

fn all_equal<'a>(
    pairs: impl Iterator<Item = (&'a Value, &'a Value)>,
    budget: &mut Budget,
) -> Result<bool, Fault> {
    budget.inside(|budget| {
        for (left, right) in pairs {
            budget.steps(1)?;
            if !left.equals(right, budget)? {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other, &mut Budget::default()) == Ok(true)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

/// The name that `type(value)` has.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Uint(_) => "uint",
        Value::Double(_) => "double",
        Value::String(_) => "string",
        Value::Bytes(_) => "bytes",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Optional(_) => "optional_type",
        Value::Type(_) => "type",
        Value::Duration(_) => "google.protobuf.Duration",
        Value::Timestamp(_) => "google.protobuf.Timestamp",
        Value::Quantity(_) => "kubernetes.Quantity",
        Value::Semver(_) => "kubernetes.Semver",
        Value::Url(_) => "kubernetes.URL",
        Value::Format(_) => "kubernetes.NamedFormat",
        Value::Ip(_) => "net.IP",
        Value::Cidr(_) => "net.CIDR",
        Value::Field(field) => type_name(&field.typed),
    }
}

/// What a map is ordered by. An int and a uint of one value are one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Whole(i128),
    Bool(bool),
    String(&'a str),
}

/// Sorted by key, because the same values must always give the same manifest.
#[derive(Clone, Debug)]
pub struct Map(Arc<[(Value, Value)]>);

impl Map {
    /// For keys that are known to be valid and distinct.
    pub(crate) fn of_distinct(mut entries: Vec<(Value, Value)>) -> Self {
        entries.sort_by(|a, b| a.0.key().cmp(&b.0.key()));
        Self(entries.into())
    }

    pub(crate) fn new(mut entries: Vec<(Value, Value)>) -> Result<Self, Fault> {
        for (key, _) in &mut entries {
            if key.key().is_none() {
                let problem = format!("a {} cannot be a key", type_name(key));
                return Err(Fault::Failed(problem));
            }
            *key = key.written().clone();
        }
        let map = Self::of_distinct(entries);
        if map.0.windows(2).any(|two| two[0].0.key() == two[1].0.key()) {
            return Err(Fault::Failed("a map has the same key twice".to_owned()));
        }
        Ok(map)
    }

    pub fn entries(&self) -> &[(Value, Value)] {
        &self.0
    }

    pub(crate) fn at(&self, key: Key) -> Option<&Value> {
        let found = self
            .0
            .binary_search_by(|entry| entry.0.key().cmp(&Some(key)));
        found.ok().map(|at| &self.0[at].1)
    }

    pub(crate) fn get(&self, key: &Value) -> Option<&Value> {
        self.at(key.key().or_else(|| key.as_whole().map(Key::Whole))?)
    }
}
