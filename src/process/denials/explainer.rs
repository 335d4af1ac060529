//! Tells from a failure what the sandbox refused, and which command would allow it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::connections::{self, Suspects};
use super::failure::Failure;
use super::files::{Access, FileDenial, FileRules, Remedy};
use super::{launcher, path_mentions};
use crate::api::SandboxHint;
use crate::platform::sandbox::{Denial, DenialReason, Mechanism, Spec};
use crate::platform::tree::{Program, SandboxReports};
use crate::util::secrets::Secrets;
use crate::util::{blocking, clock, text};

/// How long an error waits for the disk. After that it goes out without the hints about files.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_FILE_HINTS: usize = 2;
/// How runtimes say that code is missing, in lower case.
const MISSING_CODE: [&str; 4] =
    ["no module named", "cannot find module", "cannot find package", "no such file or directory"];

/// Explains the failures of one sandboxed process.
pub struct DenialExplainer {
    /// The server's name, quoted for a shell.
    server: String,
    spec: Arc<Spec>,
    launcher: Option<&'static str>,
    real_home: Option<PathBuf>,
    secrets: Arc<Secrets>,
    reports: SandboxReports,
}

impl DenialExplainer {
    /// Returns `None` if `program` has no sandbox. Call [`Self::with_reports`] once the program is spawned.
    pub fn for_program(program: &Program, server: &str, secrets: Arc<Secrets>) -> Option<Self> {
        let spec = Arc::new(program.sandbox.clone()?);
        Some(Self {
            server: text::shell_quote(server),
            spec,
            launcher: launcher::name(program),
            real_home: program.env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir),
            secrets,
            reports: SandboxReports::default(),
        })
    }

    #[must_use]
    pub fn with_reports(self, reports: SandboxReports) -> Self {
        Self { reports, ..self }
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.reports.mechanism()
    }

    /// Works like [`Self::explain`] for a process that did not get ready.
    pub async fn explain_start(&self, failure: &Failure) -> Vec<SandboxHint> {
        let Some(launcher) = self.launcher else {
            let hints = self.explain(failure).await;
            return if hints.is_empty() {
                self.missing_code_hint(failure).into_iter().collect()
            } else {
                hints
            };
        };
        let mut hints = vec![SandboxHint {
            fact: format!("{launcher} needs its registry at every start, but an installed package does not."),
            command: Some(format!("mcp-on-demand install {}", self.server)),
            is_for_admins: false,
        }];
        // Without any network, the launcher cannot have got as far as running the server.
        if !self.spec.network.is_empty() {
            hints.extend(self.explain(failure).await);
        }
        hints
    }

    /// Returns a hint for a start that missed a module or a file, and did not say where it looked.
    fn missing_code_hint(&self, failure: &Failure) -> Option<SandboxHint> {
        let said = failure.text.to_ascii_lowercase();
        MISSING_CODE.iter().any(|phrase| said.contains(*phrase)).then(|| SandboxHint {
            fact: "The sandbox may be hiding the folder with its code.".to_owned(),
            command: Some(format!("mcp-on-demand allow {} read FOLDER", self.server)),
            is_for_admins: false,
        })
    }

    /// Returns the few refusals that most likely caused `failure`.
    pub async fn explain(&self, failure: &Failure) -> Vec<SandboxHint> {
        let suspects = Suspects::of(failure, &self.reports.denials().await);
        let mut hints = self.file_hints(failure).await;
        let is_for_admins = failure.is_shared && !suspects.are_named;
        for denial in &suspects.denials {
            hints.push(self.connection_hint(denial, is_for_admins).await);
        }
        hints.extend(suspects.remainder_hint(&self.server, failure.is_shared));
        hints
    }

    async fn connection_hint(&self, denial: &Denial, is_for_admins: bool) -> SandboxHint {
        let fact = format!("The sandbox {}.", connections::describe(denial, &self.secrets));
        if denial.reason != DenialReason::SocketNotGranted {
            let command = connections::allow_command(denial, &self.server, &self.secrets);
            return SandboxHint { fact, command, is_for_admins };
        }
        let socket = PathBuf::from(&denial.target);
        let grantable = self.with_file_rules(move |rules| rules.socket_to_grant(&socket)).await.flatten();
        let command = grantable.and_then(|socket| self.allow_path_command(Access::Write, &socket));
        SandboxHint { fact, command, is_for_admins: true }
    }

    async fn file_hints(&self, failure: &Failure) -> Vec<SandboxHint> {
        let mentions = path_mentions::find(failure);
        if mentions.is_empty() {
            return Vec::new();
        }
        let judge = move |rules: &FileRules| {
            let mut denials: Vec<FileDenial> = Vec::new();
            for denial in mentions.iter().filter_map(|mention| rules.judge(mention)) {
                if !denials.iter().any(|it| it.path == denial.path || it.remedy == denial.remedy) {
                    denials.push(denial);
                }
            }
            denials
        };
        let denials = self.with_file_rules(judge).await.unwrap_or_default();
        denials.iter().take(MAX_FILE_HINTS).map(|denial| self.file_hint(denial)).collect()
    }

    fn file_hint(&self, FileDenial { path, access, remedy }: &FileDenial) -> SandboxHint {
        let refusal = format!("The sandbox does not let it {access} {}", self.printable_path(path));
        let (fact, command) = match remedy {
            Remedy::Grant(path) => (format!("{refusal}."), self.allow_path_command(*access, path)),
            Remedy::TooWide => (format!("{refusal}. Use a subfolder, which the user can grant."), None),
            Remedy::Hidden => (format!("{refusal}, and no grant opens that."), None),
        };
        SandboxHint { fact, command, is_for_admins: true }
    }

    /// Returns `None` for a path that cannot be shown as it is, or that `allow` would expand.
    fn allow_path_command(&self, access: Access, path: &Path) -> Option<String> {
        let shown = self.printable_path(path);
        (path.to_str() == Some(&shown) && !shown.contains(['$', '{', '`']))
            .then(|| format!("mcp-on-demand allow {} {access} {}", self.server, text::shell_quote(&shown)))
    }

    fn printable_path(&self, path: &Path) -> String {
        text::printable_name(&self.secrets.redact(&path.to_string_lossy()))
    }

    /// Runs `work` on another thread. The work for one server takes turns, so a hung mount holds one thread.
    async fn with_file_rules<T: Send + 'static>(
        &self,
        work: impl FnOnce(&FileRules) -> T + Send + 'static,
    ) -> Option<T> {
        let (spec, real_home) = (self.spec.clone(), self.real_home.clone());
        let work = move || work(&FileRules::new(&spec, real_home.as_deref()));
        clock::timeout(DISK_TIMEOUT, blocking::on_disk(&self.spec.private_home, work)).await.flatten()
    }
}
