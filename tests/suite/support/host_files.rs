//! Config files of the hosts that `connect` edits, each in that host's own layout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Fixture, SCRIPTED_SERVER, Value};

pub struct HostFile {
    pub host: &'static str,
    /// The file's path under the home folder.
    pub path: &'static str,
    /// The key of the map of servers.
    pub map: &'static str,
}

pub const CLAUDE_DESKTOP: HostFile =
    HostFile { host: "claude-desktop", path: ".config/Claude/claude_desktop_config.json", map: "mcpServers" };
pub const CLAUDE_CODE: HostFile = HostFile { host: "claude-code", path: ".claude.json", map: "mcpServers" };
pub const CURSOR: HostFile = HostFile { host: "cursor", path: ".cursor/mcp.json", map: "mcpServers" };
pub const VSCODE: HostFile = HostFile { host: "vscode", path: ".config/Code/User/mcp.json", map: "servers" };
pub const CODEX: HostFile = HostFile { host: "codex", path: ".codex/config.toml", map: "mcp_servers" };
pub const GEMINI: HostFile = HostFile { host: "gemini", path: ".gemini/settings.json", map: "mcpServers" };
pub const WINDSURF: HostFile =
    HostFile { host: "windsurf", path: ".codeium/windsurf/mcp_config.json", map: "mcpServers" };
pub const ZED: HostFile = HostFile { host: "zed", path: ".config/zed/settings.json", map: "context_servers" };
pub const TRAE: HostFile = HostFile { host: "trae", path: ".config/Trae/User/mcp.json", map: "mcpServers" };
pub const OPENCODE: HostFile =
    HostFile { host: "opencode", path: ".config/opencode/opencode.json", map: "mcp" };

pub const ALL: [HostFile; 10] =
    [CLAUDE_DESKTOP, CLAUDE_CODE, CURSOR, VSCODE, CODEX, GEMINI, WINDSURF, ZED, TRAE, OPENCODE];

impl HostFile {
    /// Returns a config with comments, a setting, and the scripted servers `one` and `two`.
    pub fn sample(&self) -> String {
        let map = self.map;
        if self.host == "codex" {
            return format!(
                "# at the top\ntheme = \"dark\"\n\n# above one\n[{map}.one]\ncommand = '{SCRIPTED_SERVER}' # inside one\n\
                 args = ['{{}}']\n\n[{map}.two]\ncommand = '{SCRIPTED_SERVER}'\nargs = ['{{ }}']\n\n\
                 # above other\n[other]\nsize = 1.10\n"
            );
        }
        let launch = |script: &str| match self.host {
            "opencode" => format!(r#""type": "local", "command": ["{SCRIPTED_SERVER}", "{script}"]"#),
            _ => format!(r#""command": "{SCRIPTED_SERVER}", "args": ["{script}"]"#),
        };
        format!(
            "// at the top\n{{\n    \"theme\": \"dark\",\n    \"{map}\": {{\n        // above one\n        \"one\": {{\n\
             \x20           {} // inside one\n        }},\n        \"two\": {{ {} }}\n    }},\n\
             \x20   // above other\n    \"other\": {{ \"size\": 1.10 }}\n}}\n",
            launch("{}"),
            launch("{ }")
        )
    }

    pub fn text(&self, fixture: &Fixture) -> String {
        std::fs::read_to_string(fixture.path(self.path)).unwrap()
    }

    /// Returns the file's map of servers.
    pub fn servers(&self, fixture: &Fixture) -> Value {
        read_config(&fixture.path(self.path))[self.map].clone()
    }

    /// Returns the names in the file's map of servers, in their order.
    pub fn names(&self, fixture: &Fixture) -> Vec<String> {
        self.servers(fixture).as_object().unwrap().keys().cloned().collect()
    }
}

/// Parses TOML, or JSON with comments that start with a slash and a space.
pub fn read_config(path: &Path) -> Value {
    let text = std::fs::read_to_string(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "toml") {
        return toml::from_str(&text).unwrap();
    }
    let json = regex::Regex::new("// .*").unwrap().replace_all(&text, "");
    serde_json::from_str(&json).unwrap_or_else(|cause| panic!("{cause} in:\n{text}"))
}

/// Returns every file and folder under `folder`, except the state folder. A folder has no content.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let mut found = BTreeMap::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.ends_with(".mcp-on-demand") {
            continue;
        }
        if path.is_dir() {
            found.extend(snapshot(&path));
        }
        let content = std::fs::read(&path).ok().map(|bytes| bytes.escape_ascii().to_string());
        found.insert(path, content);
    }
    found
}
