//! The konnector against a provider that runs nothing of ours, unless a test says otherwise.

mod backups;
mod bindings;
mod claims;
mod clones;
mod conflicts;
mod connections;
mod contact;
mod corpus;
mod deleting;
mod fights;
mod go_kbind;
mod kstatus;
mod losses;
mod objects;
mod odd_objects;
mod orphans;
mod pair;
mod recovery;
mod related;
mod related_lifetime;
mod related_undelivered;
mod restored;
mod schemas;
mod streams;
mod unreadable;
mod versions;
