//! Text that people write and read: their YAML files, and our messages to them.

mod shorten;
pub mod yaml;

pub use shorten::shorten;
