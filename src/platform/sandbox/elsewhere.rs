//! Refuses every sandbox, on the systems that cannot enforce one.

pub const REFUSAL: &str = "its sandbox cannot be enforced, because only Linux has the means. Ask the user to set \
                           \"sandbox\": false if they trust this server";

/// A sandboxed server, of which there is never one here.
#[cfg(unix)]
pub struct Running {
    pub pid: u32,
    pub mechanism: super::spec::Mechanism,
}

#[cfg(unix)]
impl Running {
    pub fn server_has_ended(&self) {}
}

#[cfg(unix)]
pub fn start(
    _spec: &super::spec::Spec,
    _command: std::process::Command,
    _directory: &std::path::Path,
    _user: Option<&crate::platform::accounts::Account>,
    _report: std::sync::Arc<dyn Fn(super::denial::Denial) + Send + Sync>,
) -> Result<Running, super::start_error::StartError> {
    Err(super::start_error::StartError::Refused(REFUSAL.to_owned()))
}
