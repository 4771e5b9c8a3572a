//! What an object's `managedFields` say about the fields that we have applied.

use std::hash::{DefaultHasher, Hash, Hasher};

use kbind_client::Object;
use kbind_client::object::ManagedFields;

/// How a controller's applies are told from other writes.
#[derive(Clone, Copy, Debug)]
pub struct Marks {
    /// The field manager of its `Api`.
    pub manager: &'static str,
    /// The key of a label that each of its manifests has.
    pub label: &'static str,
    /// The annotation that holds the hash of the manifest that was last applied.
    pub hash_annotation: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// A digest of which fields we own, if we own any.
    pub(super) our_fields: Option<u64>,
    /// The positions of the other entries that own our label, as that of a backup tool does.
    pub(super) co_owners: Vec<usize>,
}

impl Ownership {
    pub fn of(object: &Object, marks: &Marks) -> Self {
        let is_ours = |entry: &&ManagedFields| *entry.manager == *marks.manager && entry.is_apply();
        let ours = object.managed_fields.iter().find(is_ours);
        let our_fields = ours.and_then(|entry| entry.fields.as_ref()).map(|fields| {
            let mut hasher = DefaultHasher::new();
            fields.get().hash(&mut hasher);
            hasher.finish()
        });
        let label = format!("\"f:{}\"", marks.label);
        let entries = object.managed_fields.iter().enumerate();
        let co_owners = entries.filter(|(_, entry)| {
            let fields = entry.fields.as_ref();
            !is_ours(entry) && fields.is_some_and(|fields| fields.get().contains(&label))
        });
        Self {
            our_fields,
            co_owners: co_owners.map(|(index, _)| index).collect(),
        }
    }
}
