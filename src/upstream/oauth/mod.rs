//! OAuth logins to remote servers. `login` holds each server's tokens, `flow` gets them through the user's
//! browser, and `renewal` gets them without the user. `quirks` has what is special to one provider.

mod advertised;
mod assertion;
mod client;
mod discovery;
mod file;
mod flow;
mod login;
mod logins;
mod metadata;
mod quirks;
mod record;
mod registration;
mod removal;
mod renewal;
mod reply;
mod revocation;
mod token;

pub use flow::AuthorizationRequest;
pub use login::Login;
pub use logins::Logins;
pub use record::Record;
pub use removal::delete_logins;
pub use revocation::revoke;
