//! Text that people write and read: their YAML files, and our messages to them.

pub mod interpolation;
mod shorten;
pub mod yaml;

pub use shorten::shorten;
