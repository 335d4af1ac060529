//! Where other MCP clients keep their configs.

use std::path::{Path, PathBuf};

use strum::VariantArray;

use crate::platform::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
    Codex,
    Gemini,
    Windsurf,
    Zed,
    Trae,
    Opencode,
}

/// The config files of a project. Where two define one name, the earlier says how the server runs.
pub const PROJECT_FILES: [(&str, Client); 9] = [
    (".mcp.json", Client::ClaudeCode),
    (".cursor/mcp.json", Client::Cursor),
    (".vscode/mcp.json", Client::Vscode),
    (".codex/config.toml", Client::Codex),
    (".gemini/settings.json", Client::Gemini),
    (".zed/settings.json", Client::Zed),
    (".trae/mcp.json", Client::Trae),
    ("opencode.json", Client::Opencode),
    ("opencode.jsonc", Client::Opencode),
];

/// The file in which an administrator restricts Claude Code.
const CLAUDE_MANAGED_SETTINGS: &str = if cfg!(windows) {
    r"C:\Program Files\ClaudeCode\managed-settings.json"
} else if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};

impl Client {
    /// Returns the files in which the client may keep the user's own servers. Few of them will exist.
    pub fn user_files(self, home: &Path) -> Vec<PathBuf> {
        let apps = paths::application_settings_dir(home);
        let native = paths::native_config_dir(home);
        let xdg = paths::xdg_config_dir(home);
        match self {
            Self::ClaudeDesktop => {
                let local_app_data = paths::from_variable("LOCALAPPDATA").filter(|_| cfg!(windows));
                let mut files = local_app_data.as_deref().map(claude_store_configs).unwrap_or_default();
                files.push(apps.join("Claude/claude_desktop_config.json"));
                files
            }
            Self::ClaudeCode => {
                vec![paths::from_variable_or("CLAUDE_CONFIG_DIR", home.into()).join(".claude.json")]
            }
            Self::Cursor => vec![home.join(".cursor/mcp.json")],
            Self::Vscode => vec![apps.join("Code/User/mcp.json"), apps.join("Code/User/settings.json")],
            Self::Codex => {
                vec![paths::from_variable_or("CODEX_HOME", home.join(".codex")).join("config.toml")]
            }
            Self::Gemini => {
                vec![paths::from_variable_or("GEMINI_CLI_HOME", home.into()).join(".gemini/settings.json")]
            }
            Self::Windsurf => vec![
                home.join(".codeium/windsurf/mcp_config.json"),
                home.join(".codeium/mcp_config.json"),
                native.join("devin/mcp_config.json"),
                native.join("devin/config.json"),
            ],
            Self::Zed => vec![native.join("zed/settings.json")],
            Self::Trae => vec![apps.join("Trae/User/mcp.json"), apps.join("Trae CN/User/mcp.json")],
            Self::Opencode => vec![
                xdg.join("opencode/opencode.json"),
                xdg.join("opencode/opencode.jsonc"),
                xdg.join("opencode/config.json"),
            ],
        }
    }

    /// Returns the user's files that may hold rules about servers, with the later overriding the earlier.
    /// A folder stands for the TOML files in it.
    pub(super) fn user_rule_files(self, home: &Path) -> Vec<PathBuf> {
        let configs = self.user_files(home);
        let beside_config = |names: &[&str]| {
            let config = configs.first().map_or(home, PathBuf::as_path);
            names.iter().map(|name| config.with_file_name(name)).collect()
        };
        match self {
            Self::ClaudeCode => {
                let folder = paths::from_variable_or("CLAUDE_CONFIG_DIR", home.join(".claude"));
                [configs, vec![folder.join("settings.json"), CLAUDE_MANAGED_SETTINGS.into()]].concat()
            }
            Self::Cursor => {
                vec![
                    paths::from_variable_or("CURSOR_CONFIG_DIR", home.join(".cursor"))
                        .join("cli-config.json"),
                ]
            }
            Self::Vscode | Self::Zed => beside_config(&["settings.json"]),
            Self::Codex => configs,
            Self::Gemini => beside_config(&["settings.json", "mcp-server-enablement.json", "policies"]),
            Self::Windsurf => vec![paths::native_config_dir(home).join("devin/config.json")],
            Self::Opencode => beside_config(&["config.json", "opencode.json", "opencode.jsonc"]),
            Self::ClaudeDesktop | Self::Trae => Vec::new(),
        }
    }

    /// Returns the files of a project that may hold rules about servers.
    pub(super) fn project_rule_files(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &[".claude/settings.json", ".claude/settings.local.json"],
            Self::Cursor => &[".cursor/cli.json"],
            Self::Vscode => &[".vscode/settings.json"],
            Self::Codex => &[".codex/config.toml"],
            Self::Gemini => {
                &[".gemini/settings.json", ".gemini/mcp-server-enablement.json", ".gemini/policies"]
            }
            Self::Windsurf => &[".devin/config.json", ".devin/config.local.json"],
            Self::Zed => &[".zed/settings.json"],
            Self::Opencode => {
                &["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"]
            }
            Self::ClaudeDesktop | Self::Trae => &[],
        }
    }

    /// Tells from a file's path which client it is for and, if it is a project's file, that project's root.
    pub(super) fn of_file(path: &Path) -> (Option<Self>, Option<PathBuf>) {
        let resolved = |path: &Path| paths::as_working_directory(path).unwrap_or_else(|_| path.to_owned());
        let path = resolved(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
        let home = resolved(&std::env::home_dir().unwrap_or_default());
        if let Some(client) = Self::VARIANTS.iter().find(|client| client.user_files(&home).contains(&path)) {
            return (Some(*client), None);
        }
        match PROJECT_FILES.iter().find(|(file, _)| path.ends_with(file)) {
            Some((file, client)) => {
                let root = path.ancestors().nth(Path::new(file).components().count());
                (Some(*client), root.map(Path::to_owned))
            }
            None => (path.ends_with(".claude.json").then_some(Self::ClaudeCode), None),
        }
    }
}

/// Returns the configs of Claude Desktop's builds from the Microsoft Store, which Windows keeps with each package.
fn claude_store_configs(local_app_data: &Path) -> Vec<PathBuf> {
    let packages = std::fs::read_dir(local_app_data.join("Packages")).into_iter().flatten().flatten();
    let ours = packages.filter(|package| package.file_name().to_string_lossy().starts_with("Claude_"));
    let mut configs: Vec<_> = ours
        .map(|package| package.path().join("LocalCache/Roaming/Claude/claude_desktop_config.json"))
        .collect();
    configs.sort();
    configs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_build_of_claude_desktop_is_found_among_other_packages() {
        let folder = tempfile::tempdir().unwrap();
        for package in ["Claude_abc", "Other_abc"] {
            std::fs::create_dir_all(folder.path().join("Packages").join(package)).unwrap();
        }
        let expected = "Packages/Claude_abc/LocalCache/Roaming/Claude/claude_desktop_config.json";
        assert_eq!(claude_store_configs(folder.path()), [folder.path().join(expected)]);
    }
}
