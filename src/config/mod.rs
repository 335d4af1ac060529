//! The state folder, the daemon's settings, and the definitions of servers.
//!
//! A config file becomes servers in three steps: `document` parses the text, `dialect` finds the entries
//! in any client's layout, and `servers` checks each entry. `store` follows edits to the files, and
//! `policy` holds all that restricts a server. Another client's entry also passes through `translate`.

pub mod client_rules;
pub mod clients;
mod codex;
mod copies;
mod current_settings;
pub mod dialect;
pub mod document;
mod duplicates;
pub mod edit;
mod fields;
pub mod grants;
mod home;
pub mod import;
pub mod launcher;
mod live_settings;
mod merge;
mod own_files;
pub mod package;
mod policy;
pub mod project;
mod project_rules;
mod references;
mod reload;
pub mod remote;
pub mod secret_store;
mod server;
pub mod servers;
pub mod service;
mod settings;
mod settings_change;
mod settings_check;
mod settings_file;
mod settings_mistake;
pub mod start_checks;
mod store;
mod supervision;
mod surroundings;
pub mod template;
mod tenant;
pub mod translate;
pub mod trust;
mod unchanged;
mod user_file;
pub mod workflow;

pub use current_settings::CurrentSettings;
pub use home::{Home, SessionFile, draining_socket};
pub use policy::caller as caller_policy;
pub use policy::sandbox::{Sandbox, SandboxChoice};
pub use policy::{PolicyDecision, ToolPolicy, read_only_hint};
pub use references::required_variables;
pub use reload::{reload, survey};
pub use server::{Inherit, Launch, Roots, Server, Target, without_project_suffix};
pub use settings::{LogLevel, Overrides, Settings};
pub use settings_change::SettingsChange;
pub use settings_check::{CheckedSettings, SettingsSource};
pub use store::{PlacedEntry, ServerStore};
pub use supervision::{RestartPolicy, Supervision};
pub use surroundings::{Surroundings, Survey};
pub use tenant::{Scope, Tenant, project_root};
