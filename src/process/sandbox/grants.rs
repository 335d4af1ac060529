//! Expands the path of a grant. The rules are stricter than for other paths, because a path that comes out shorter
//! than its author meant grants more.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::Server;
use crate::config::template::{self, Segment};
use crate::platform::variables;
use crate::util::text;

/// How deeply the defaults of variables may nest.
const MAX_NESTING: usize = 16;

/// The error is the rest of a sentence that begins with the server's name.
pub fn expand_all(
    paths: &[String],
    server: &Server,
    variables: &BTreeMap<String, String>,
) -> Result<Vec<PathBuf>, String> {
    let expand_path = |path: &String| match expand(path, server, variables, 0) {
        Ok(expanded) if starts_in_config_folder(&expanded, server) => Err(format!(
            "cannot be granted {}: a relative path starts at the config folder, which no grant opens; write an \
             absolute one",
            text::printable_name(path)
        )),
        Ok(expanded) => Ok(server.launch.folder.join(expanded)),
        Err(why) => Err(format!("cannot be granted {}: {why}", text::printable_name(path))),
    };
    paths.iter().map(expand_path).collect()
}

fn starts_in_config_folder(path: &str, server: &Server) -> bool {
    let path = Path::new(path);
    !server.is_defined_by_project() && !path.has_root() && !path.starts_with("..")
}

fn expand(
    path: &str,
    server: &Server,
    variables: &BTreeMap<String, String>,
    depth: usize,
) -> Result<String, String> {
    let value_of = |name: &str| variables::get(variables, name).filter(|value| !value.trim().is_empty());
    let unset = |name: &str| format!("the variable {name} is empty or not set");
    let mut expanded = String::new();
    for segment in template::segments(path) {
        match segment {
            Segment::Text(text) => expanded += text,
            Segment::Home => expanded += value_of("HOME").ok_or_else(|| unset("HOME"))?,
            Segment::Workspace => expanded += &project(server, value_of("HOME"))?.to_string_lossy(),
            Segment::WorkspaceName => {
                expanded +=
                    &project(server, value_of("HOME"))?.file_name().unwrap_or_default().to_string_lossy();
            }
            Segment::Variable { name, default, .. } => match (value_of(&name), default) {
                (Some(value), _) => expanded += value,
                (None, Some(default)) if !default.trim().is_empty() && depth < MAX_NESTING => {
                    expanded += &expand(default, server, variables, depth + 1)?;
                }
                (None, _) => return Err(unset(&name)),
            },
            Segment::File(_) | Segment::Command(_) | Segment::Secret { .. } => {
                return Err("a file, a command or a secret may not choose a grant".to_owned());
            }
        }
    }
    Ok(expanded)
}

/// Returns the project that the session is for. A guest's session has none, unless the entry names one.
fn project<'a>(server: &'a Server, home: Option<&str>) -> Result<&'a Path, String> {
    let Some(root) = server.project.as_deref().or(server.tenant.directory.as_deref()) else {
        return Err("this session belongs to no project; grant a fixed path".to_owned());
    };
    let home = home.map(|home| crate::platform::paths::canonical(home).unwrap_or_else(|_| home.into()));
    if root.parent().is_none() || home.is_some_and(|home| home.starts_with(root)) {
        return Err(format!("{} holds the whole home folder; call it from inside a project", root.display()));
    }
    Ok(root)
}
