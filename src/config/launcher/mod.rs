//! Reads the entries that start their server through a launcher, which is `npx` or `uvx`.
//!
//! An option that is not known here is refused, because it may change which code runs. A refusal is a clause about
//! the entry, and quotes no option's value, which may hold a password.

mod invocation;
mod npx;
mod uvx;

use serde_json::Value;

use crate::config::package::Registry;
use crate::platform::paths;
use crate::util::text;

pub use invocation::Invocation;

impl Invocation {
    /// Reads the command of an entry.
    pub fn of_entry(entry: &Value) -> Result<Self, String> {
        let command = entry["command"].as_str().ok_or("it has no command")?;
        let args: Vec<_> = entry["args"].as_array().into_iter().flatten().map(text::of_value).collect();
        Self::of_command(command, &args)
    }

    pub fn of_command(command: &str, args: &[String]) -> Result<Self, String> {
        let mut words = vec![command.to_owned()];
        // The command may be a whole command line, or a path with spaces such as `C:\Program Files\nodejs\npx`.
        if args.is_empty() {
            words = paths::split_command_line(command).unwrap_or(words);
        }
        words.extend_from_slice(args);
        if words.first().is_some_and(|first| program_name(first) == "cmd") {
            words = words_after_cmd(&words[1..])?;
        }
        let (program, rest) = words.split_first().ok_or("it has no command")?;
        let starts_with = |prefix: &[&str]| rest.len() >= prefix.len() && rest[..prefix.len()] == *prefix;
        match program_name(program).as_str() {
            "npx" => npx::parse(rest),
            "npm" if starts_with(&["exec"]) || starts_with(&["x"]) => npx::parse_npm_exec(&rest[1..]),
            "uvx" => uvx::parse(rest),
            "uv" if starts_with(&["tool", "run"]) || starts_with(&["tool", "uvx"]) => uvx::parse(&rest[2..]),
            other => Err(format!("it runs {}, and not npx or uvx", text::printable_name(other))),
        }
    }

    /// Reads the words that follow the launcher of `registry`.
    pub fn of_launcher(registry: Registry, words: &[String]) -> Result<Self, String> {
        match registry {
            Registry::Npm => npx::parse(words),
            Registry::Pypi => uvx::parse(words),
        }
    }
}

/// Returns a program's name without its folder and its extension on Windows, on any system.
fn program_name(path: &str) -> String {
    let file = path.rsplit(['/', '\\']).next().unwrap_or(path).to_ascii_lowercase();
    let stem = [".exe", ".cmd", ".bat", ".ps1"].iter().find_map(|extension| file.strip_suffix(extension));
    stem.unwrap_or(&file).to_owned()
}

/// Returns the command that `cmd /c` runs.
fn words_after_cmd(words: &[String]) -> Result<Vec<String>, String> {
    let is_switch = |word: &&String| ["/c", "/d", "/s", "/q"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let words: Vec<_> = words.iter().skip_while(is_switch).cloned().collect();
    if words.iter().any(|word| word.contains(['&', '|', '<', '>', '^', '%'])) {
        return Err("its command line has one of & | < > ^ %, which cmd interprets".to_owned());
    }
    match &words[..] {
        [line] => {
            paths::split_command_line(line).ok_or_else(|| "its command line has an open quote".to_owned())
        }
        _ => Ok(words),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Describes what a command line runs as `SOURCE +WITH bin=… python=… ARGS`.
    fn describe(line: &str) -> Result<String, String> {
        let words = shlex::split(line).unwrap();
        let invocation = Invocation::of_command(&words[0], &words[1..])?;
        let mut parts = vec![invocation.source.to_string()];
        parts.extend(invocation.with.iter().map(|source| format!("+{source}")));
        parts.extend(invocation.bin.map(|bin| format!("bin={bin}")));
        parts.extend(invocation.python.map(|python| format!("python={python}")));
        parts.extend(invocation.args);
        Ok(parts.join(" "))
    }

    #[test]
    fn the_usual_spellings_are_read() {
        for (line, expected) in [
            ("npx a", "npm:a"),
            ("npx -y @s/a@latest -y --port 1", "npm:@s/a -y --port 1"),
            ("npx --yes=true -q --loglevel error -- a@1.2.3 -- x", "npm:a@1.2.3 -- x"),
            ("npx -y -p a@2 run x", "npm:a@2 bin=run x"),
            ("npx --package=dep --package @s/a a", "npm:@s/a +npm:dep bin=a"),
            ("npm exec --yes -- a --port 1", "npm:a --port 1"),
            ("npm x a x -- --port 1", "npm:a x --port 1"),
            ("/opt/node/bin/npx -y a", "npm:a"),
            (r"'C:\Program Files\nodejs\NPX.cmd' -y a", "npm:a"),
            ("'/opt/node/bin/npx -y a x'", "npm:a x"),
            ("cmd /c npx -y a x", "npm:a x"),
            ("cmd.exe /d /s /C 'npx -y a x'", "npm:a x"),
            ("uvx a@latest --with x", "pypi:a --with x"),
            ("uvx -q --refresh a[cli]@1.0", "pypi:a[cli]==1.0"),
            ("uvx --from 'a[cli] >= 1, <2' run x", "pypi:a[cli]>=1,<2 bin=run x"),
            (
                "uvx --with 'b[x,y],c>1,<3' -w d --python=3.12 a",
                "pypi:a +pypi:b[x,y] +pypi:c>1,<3 +pypi:d python=3.12",
            ),
            ("uv tool run -p python3.11 a", "pypi:a python=3.11"),
        ] {
            assert_eq!(describe(line).as_deref(), Ok(expected), "{line}");
        }
    }

    #[test]
    fn what_could_come_out_as_other_code_is_refused_without_quoting_a_password() {
        for (line, part) in [
            ("npx -y", "no package"),
            ("npx -p", "no value"),
            ("npx --registry=https://u:hunter2@example.test a", ".npmrc"),
            ("npx --@s:registry https://example.test @s/a", ".npmrc"),
            ("npx --no-install a", "is there already"),
            ("npx --offline a", "is there already"),
            ("npx -c 'a | b'", "option -c"),
            ("npx github:user/repo", "git"),
            ("npx ./folder", "path"),
            ("npx a@${VERSION}", "variable"),
            ("npx -p a -p b c", "which of"),
            ("npm exec a --port 1", "--"),
            ("cmd /c npx a %TOKEN%", "cmd interprets"),
            ("uvx --from git+https://u:hunter2@example.test/a a", "git"),
            ("uvx --index-url https://u:hunter2@example.test a", "uv.toml"),
            ("uvx --with-requirements r.txt a", "--with-requirements"),
            ("uvx --python /tmp/python a", "--python"),
            ("uvx --with a python -m a", "Python itself"),
            ("uv run a", "not npx or uvx"),
            ("sh -c 'npx a'", "not npx or uvx"),
        ] {
            let cause = describe(line).unwrap_err();
            assert!(cause.contains(part) && !cause.contains("hunter2"), "{line}: {cause}");
        }
    }
}
