//! Every command of the CLI, against real clusters, a real gateway and a real identity provider.

mod admin;
mod agent;
mod bind;
mod catalog;
mod cluster_errors;
mod files;
mod grants;
mod install;
mod lifecycle;
mod login;
mod mcp;
mod networks;
mod owners;
mod recover;
mod retained;
mod shared_exports;
mod undelivered;
mod untrusted_gateway;
mod world;
