//! Generates Agent Skills and slash commands. They explain how to find tools instead of listing them, so they
//! stay correct when the tools change.

use crate::util::json::JsonText;
use crate::util::text;

const CALL_INSTRUCTIONS: &str = r#"Servers start and stop by themselves. Use `key:='[1,2]'` for JSON and `key=@path` for a file's text; a `file://` value is read too, unless its key is a URL's or you add `--no-file-refs`. Images are saved to files.

Select in the call: `--grep REGEX` (with `-i`, `-A`, `-B`, `-C`, `--count`), `--lines A-B`, `--jq FILTER`, or `--diff` for what changed since that tool's last result. A large result is cut, with a warning, and large JSON shows only its shape: filter it with `mcp-on-demand result ID`. Add `--full` before you pipe or save output.

A batch runs calls in one turn, and passes data between them. A step's `mcpName` names another server.

```sh
mcp-on-demand batch SERVER '[{"tool":"TOOL","args":{"key":"[1,2]"}},{"tool":"TOOL","forEach":".results[0].result.content[0].text|fromjson[]","if":".item>1","concurrency":4,"args":{"key":{"$jq":".item|tostring"}}}]' --jq '.results[1].result[1].content[0].text'
```

`batch --resume ID` continues a stopped batch, and repeats no finished call.

Errors say what to do next. After exit 4 or 5 the call may have run: check before you repeat it. Only the user runs `allow` and `approve`. If searches miss, suggest `index`, which downloads a model to search by meaning.
"#;

pub struct Skill {
    /// The name of the skill's folder, or of the command's file.
    pub name: String,
    pub content: String,
}

/// Generates a skill, or a slash command if `as_command` is set. `server` is one server's name and purpose.
/// If it is `None`, the skill covers all servers.
pub fn skill(server: Option<(&str, &str)>, as_command: bool) -> Skill {
    let (name, description, steps) = match server {
        Some((server, purpose)) => {
            let word = text::shell_quote(server);
            (
                slug(server),
                format!("Use the {} MCP server's tools from the shell, \
                     when a task needs any of this: {purpose}", text::printable_name(server)),
                format!(
                    "mcp-on-demand tools {word}\nmcp-on-demand describe {word} \
                     TOOL\nmcp-on-demand call {word} TOOL key=value --text"
                ),
            )
        }
        None => (
            "mcp-on-demand".to_owned(),
            "Find and call the tools of the user's MCP servers from the shell. Use when a task needs a browser, \
             database, tracker or other service that no loaded tool covers."
                .to_owned(),
            "mcp-on-demand search what you want to do  # prints: SERVER TOOL(arguments)\n\
             mcp-on-demand describe SERVER TOOL  # if that line is not enough\n\
             mcp-on-demand call SERVER TOOL key=value --text\n\
             mcp-on-demand servers  # to browse; then: tools SERVER"
                .to_owned(),
        ),
    };
    // Text from a server appears only in this quoted string. In a command's body, `!` and backticks would run
    // shell commands.
    let description = JsonText::of(&description.replace(['`', '<', '>'], "")).into_string();
    let body = format!("```sh\n{steps}\n```\n\n{CALL_INSTRUCTIONS}");
    let content = if as_command {
        format!(
            "---\ndescription: {description}\nargument-hint: task\n---\n\nDo \
             this with the commands below: $ARGUMENTS\n\n{body}"
        )
    } else {
        format!("---\nname: {name}\ndescription: {description}\n---\n\n{body}")
    };
    Skill { name, content }
}

/// Makes a skill name from a server's name. The specification allows up to 64 lowercase letters, digits and
/// single hyphens.
fn slug(server: &str) -> String {
    let stem = crate::platform::paths::safe_file_stem(&server.replace([' ', '.', '/'], "-"));
    let words: Vec<_> = stem.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect();
    let slug = format!("mcp-{}", words.join("-"));
    slug[..slug.len().min(64)].trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_server_name_becomes_a_valid_skill_name() {
        assert_eq!(slug("my server.v2"), "mcp-my-server-v2");
        for server in ["Git__Hub", "中文", &"a-".repeat(50)] {
            let name = slug(server);
            let is_word = |word: &str| {
                !word.is_empty()
                    && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
            };
            assert!(name.len() <= 64 && name.split('-').all(is_word), "{name}");
        }
    }
}
