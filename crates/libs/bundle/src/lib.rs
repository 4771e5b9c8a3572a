//! What a consumer applies, and what it agrees to by applying it. No I/O.
//!
//! A Grant and its credentials become a [`Bundle`]; a bundle's [`review::Terms`] become sentences.

mod bundle;
pub mod example;
pub mod konnector;
pub mod rbac;
pub mod review;
pub mod yaml;

pub use bundle::{Bundle, Credentials, Error, check_proxy_url};
