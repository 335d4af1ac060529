//! Words a refused connection, and picks the ones that most likely caused a failure.

use std::collections::HashSet;

use super::failure::Failure;
use crate::api::SandboxHint;
use crate::platform::sandbox::{Denial, DenialReason};
use crate::platform::tree::RecentDenial;
use crate::util::secrets::Secrets;
use crate::util::text;

/// How many denials a failure shows if it names them.
const MAX_NAMED: usize = 3;
/// How many denials a failure shows if it names none. They may be background traffic, as a browser has.
const MAX_UNNAMED: usize = 2;
/// How many occurrences of a host in a text are looked at.
const MAX_OCCURRENCES: usize = 16;
/// The length of the longest host name.
const MAX_TARGET_BYTES: usize = 253;

/// Returns the denial's host and port, or its socket, without secrets or control characters.
pub fn printable_target(denial: &Denial, secrets: &Secrets) -> String {
    let target = printable_host(denial, secrets);
    match denial.port {
        Some(port) if target.contains(':') => format!("[{target}]:{port}"),
        Some(port) => format!("{target}:{port}"),
        None => target,
    }
}

fn printable_host(denial: &Denial, secrets: &Secrets) -> String {
    let target = secrets.excerpt(&denial.target, MAX_TARGET_BYTES).replace(['\n', '\t'], " ");
    secrets.redact_lowercased(target)
}

/// Says what was refused, as the rest of a sentence that begins with "The sandbox".
pub fn describe(denial: &Denial, secrets: &Secrets) -> String {
    let target = printable_target(denial, secrets);
    match &denial.reason {
        DenialReason::HostNotGranted => format!("refused a connection to {target}"),
        DenialReason::PrivateAddress(address) => {
            format!("refused a connection to {target}, which resolves to the private address {address}")
        }
        DenialReason::DaemonPort => {
            format!("refused a connection to {target}, the daemon's own port, which no grant opens")
        }
        DenialReason::SocketNotGranted => format!("refused a connection to the socket {target}"),
        DenialReason::NotRelayed(cause) => {
            format!("could not connect to {target}: {}", secrets.excerpt(cause, MAX_TARGET_BYTES))
        }
    }
}

/// Returns the `allow` command that lifts the denial of a host. `server` is quoted for a shell.
pub fn allow_command(denial: &Denial, server: &str, secrets: &Secrets) -> Option<String> {
    let grant = denial.grant()?.to_string();
    let is_shown_whole =
        printable_host(denial, secrets) == denial.target && text::printable_name(&grant) == grant;
    is_shown_whole.then(|| format!("mcp-on-demand allow {server} net {}", text::shell_quote(&grant)))
}

/// The denials that a failure shows.
pub struct Suspects {
    pub denials: Vec<Denial>,
    /// Whether the failure's text or arguments name these denials.
    pub are_named: bool,
    /// How many other denials there were during the failed work.
    pub left_out: usize,
}

impl Suspects {
    /// Prefers the denials that the failure names. An earlier denial counts only if the failure's text names it,
    /// as it does when a server remembers that a connection failed.
    pub fn of(failure: &Failure, recent: &[RecentDenial]) -> Self {
        let said = failure.text.to_ascii_lowercase();
        let said_or_asked = format!("{said}\n{}", failure.arguments.join("\n").to_ascii_lowercase());
        let (mut named, mut unnamed) = (Vec::new(), Vec::new());
        for RecentDenial { denial, last_seen } in recent {
            let is_current = failure.began.is_none_or(|began| *last_seen >= began);
            match as_named_in(if is_current { &said_or_asked } else { &said }, denial) {
                Some(denial) => named.push(denial),
                None if is_current => unnamed.push(denial.clone()),
                None => {}
            }
        }
        let (named, mut unnamed) = (distinct(named), distinct(unnamed));
        // Programs look names up in advance, but connect only when they mean to.
        unnamed.sort_by_key(|denial| denial.port.is_none());
        let (total, are_named) = (named.len() + unnamed.len(), !named.is_empty());
        let (mut denials, limit) = if are_named { (named, MAX_NAMED) } else { (unnamed, MAX_UNNAMED) };
        denials.truncate(limit);
        Self { left_out: total - denials.len(), denials, are_named }
    }

    /// Returns the hint that counts the denials that are not shown.
    pub fn remainder_hint(&self, server: &str, is_shared: bool) -> Option<SandboxHint> {
        (self.left_out > 0).then(|| SandboxHint {
            fact: format!("It refused {} more; see `mcp-on-demand logs {server}`.", self.left_out),
            command: None,
            is_for_admins: is_shared,
        })
    }
}

/// Keeps one of the denials that the same grant would lift, such as those of `127.0.0.1` and `::1`.
fn distinct(denials: Vec<Denial>) -> Vec<Denial> {
    let mut seen = HashSet::new();
    let is_first = |denial: &Denial| seen.insert(denial.grant().ok_or_else(|| denial.clone()));
    denials.into_iter().filter(is_first).collect()
}

/// Returns the denial if `text` names its target, and no other port. A denied look-up has no port of its own, and
/// takes the one that the text gives.
fn as_named_in(text: &str, denial: &Denial) -> Option<Denial> {
    let target = Some(denial.target.to_ascii_lowercase()).filter(|target| !target.is_empty())?;
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let mut ports = Vec::new();
    for (at, _) in text.match_indices(&target).take(MAX_OCCURRENCES) {
        let (before, after) = (&text[..at], &text[at + target.len()..]);
        let goes_on = after.strip_prefix('.').unwrap_or(after).starts_with(is_in_name);
        if !goes_on && !before.ends_with(|c| is_in_name(c) || c == '.') {
            ports.push(port_between(before, after));
        }
    }
    let given_port = ports.iter().find_map(|port| *port);
    let is_named = match denial.port {
        Some(_) if given_port.is_some() => ports.contains(&denial.port),
        _ => !ports.is_empty(),
    };
    is_named.then(|| Denial { port: denial.port.or(given_port), ..denial.clone() })
}

/// Returns the port of the host that stands between `before` and `after`, if the text gives one.
fn port_between(before: &str, after: &str) -> Option<u16> {
    let after_colon = after.trim_start_matches(']').strip_prefix(':');
    let written = after_colon.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    let schemes = [("https://", 443), ("wss://", 443), ("http://", 80), ("ws://", 80)];
    written.or_else(|| schemes.iter().find(|(scheme, _)| before.ends_with(scheme)).map(|(_, port)| *port))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    fn denial(target: &str, port: Option<u16>) -> Denial {
        Denial { target: target.to_owned(), port, reason: DenialReason::HostNotGranted }
    }

    /// Returns the targets that a failure with `text` shows, and how many it leaves out.
    fn shown(text: &str, earlier: &[Denial], current: &[Denial]) -> (String, usize) {
        let before = Instant::now();
        let began = before + Duration::from_secs(1);
        let seen_at = |denials: &[Denial], last_seen| -> Vec<_> {
            denials.iter().map(|denial| RecentDenial { denial: denial.clone(), last_seen }).collect()
        };
        let recent = [seen_at(current, began), seen_at(earlier, before)].concat();
        let suspects = Suspects::of(&Failure::new(Some(began), false).with_text(text), &recent);
        let targets: Vec<_> =
            suspects.denials.iter().map(|denial| printable_target(denial, &Secrets::default())).collect();
        (targets.join(" "), suspects.left_out)
    }

    #[test]
    fn a_named_host_is_preferred_to_background_traffic_and_takes_its_port_from_the_text() {
        let current = ["ads.test", "a.test", "api.a.test", "b.test"].map(|host| denial(host, None));
        assert_eq!(shown("failed at https://API.a.test/x", &[], &current), ("api.a.test:443".into(), 3));
        assert_eq!(shown("no host b.test.", &[], &current), ("b.test".into(), 3));
        assert_eq!(shown("a.test.other failed", &[], &current), ("ads.test a.test".into(), 2));
    }

    #[test]
    fn an_earlier_denial_is_shown_only_if_the_failure_names_it() {
        let earlier = [denial("db.test", Some(5432))];
        assert_eq!(shown("no such table", &earlier, &[]).0, "");
        assert_eq!(shown("db.test:6000 is down", &earlier, &[]).0, "");
        assert_eq!(shown("db.test is down", &earlier, &[]).0, "db.test:5432");
    }

    #[test]
    fn denials_that_one_grant_lifts_are_shown_once() {
        let current = [denial("::1", Some(5432)), denial("127.0.0.1", Some(5432))];
        assert_eq!(shown("refused", &[], &current), ("[::1]:5432".into(), 0));
    }

    #[test]
    fn a_secret_in_a_host_name_is_hidden_in_any_case_and_gets_no_command() {
        let mut secrets = Secrets::default();
        secrets.add("Sk-12345678Ab");
        for host in ["Sk-12345678Ab.a.test", "sk-12345678ab.a.test"] {
            assert_eq!(printable_target(&denial(host, Some(1)), &secrets), "[redacted].a.test:1");
            assert_eq!(allow_command(&denial(host, Some(1)), "s", &secrets), None);
        }
    }
}
