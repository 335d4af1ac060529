//! Who is calling, what they may do, and how much of it at once.

mod authenticator;
mod caller_names;
mod quotas;
mod roles;

pub use authenticator::Authenticator;
pub use caller_names::CallerNames;
pub use quotas::{CallPermit, CallerQuotas};
pub use roles::{Permission, authorize, authorize_action, authorize_login, authorize_operating};
