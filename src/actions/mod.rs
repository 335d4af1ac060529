//! The actions of the API. `router.rs` authorizes each and hands it to a free function in one of the other files.

mod advice;
mod audit;
mod audit_log;
mod batch_errors;
mod calls;
mod context;
mod detach;
mod discovery;
mod doctor;
mod find;
mod gateway;
mod health;
mod index;
mod jobs;
mod last_results;
mod login;
mod logs;
mod overview;
mod pass_through;
mod pins;
mod questions;
mod reload;
mod resources;
mod results;
mod router;
mod secrets;
mod selection;
mod session_choice;
mod sessions;
mod shaping;
mod target;
mod tokens;
mod whoami;

pub use gateway::KnownServer;
pub use pass_through::PassThroughRequest;
pub use router::ActionRouter;
