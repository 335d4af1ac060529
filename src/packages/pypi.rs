//! Resolves and installs a package with uv, in a virtual environment of its own.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::access::Access;
use super::lock_file::{Requirement, Tree};
use super::programs::{self, Interpreter};
use super::step::{self, Isolation, Step, unusable, write_error};
use super::store::Installation;
use crate::api::{Code, Error};
use crate::config::package::Source;
use crate::platform::paths;
use crate::util::text;

const SCRIPTS_FOLDER: &str = if cfg!(windows) { "Scripts" } else { "bin" };
const PYTHON: &str = if cfg!(windows) { "python.exe" } else { "python" };

const DESCRIBE_PYTHON: &str = "import json, os, sys, sysconfig; print(json.dumps({\
    'program': os.path.realpath(getattr(sys, '_base_executable', sys.executable)), \
    'version': '%d.%d' % sys.version_info[:2], \
    'library': sysconfig.get_path('stdlib'), 'prefix': sys.base_prefix}))";

/// Compiles what can be compiled. A package may hold files that are not valid for this Python, and never imports them.
const COMPILE: &str = "import compileall; compileall.compile_dir('.', quiet=2)";

#[derive(Deserialize)]
struct Python {
    program: PathBuf,
    /// The major and minor version.
    version: String,
    /// The folder of the standard library.
    library: PathBuf,
    prefix: PathBuf,
}

impl Python {
    /// Returns the paths that Python needs. A prefix such as `~/.local` holds much else, so it is not among them.
    fn runtime(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.program.clone(), self.library.clone(), self.prefix.join("lib")];
        paths.retain(|path| path.exists());
        paths
    }
}

pub struct Uv<'a> {
    uv: PathBuf,
    python: Python,
    /// What a step may use if it needs no registry.
    basic: Access,
    /// What a step may use if it talks to the registries.
    with_registries: Access,
    scratch: PathBuf,
    isolation: &'a Isolation,
}

impl<'a> Uv<'a> {
    /// Finds uv, the user's settings, and the Python of version `wanted` or else a later one. `scratch` is an empty
    /// folder.
    pub async fn find(
        wanted: Option<&str>,
        scratch: PathBuf,
        isolation: &'a Isolation,
    ) -> Result<Self, Error> {
        let uv = paths::find_on_path("uv").and_then(|path| paths::canonical(&path).ok()).ok_or_else(|| {
            Code::Unavailable.error(
                "uv was not found on PATH. Install it with `pipx install uv`, or as https://docs.astral.sh/uv describes.",
            )
        })?;
        let python = find_python(&uv, wanted, &scratch).await?;
        let mut basic = Access::basic();
        for path in python.runtime() {
            basic.add_readable(&path);
        }
        basic.add_readable(&python.prefix.join("include"));
        let with_registries = with_registries(&basic);
        Ok(Self { uv, python, basic, with_registries, scratch, isolation })
    }

    /// Returns the version that `source` stands for now, and its tree for every system and for every Python from
    /// `oldest_python` on.
    pub async fn resolve(
        &self,
        source: &Source,
        with: &[Source],
        oldest_python: Option<&str>,
        may_build: bool,
        folder: &Path,
    ) -> Result<(String, Tree), Error> {
        let line = |it: &Source| format!("{}{}\n", it.name, it.versions.as_deref().unwrap_or_default());
        let wanted: String = std::iter::once(source).chain(with).map(line).collect();
        std::fs::write(folder.join("requirements.in"), wanted).map_err(write_error)?;
        let python = oldest_python.unwrap_or(&self.python.version);
        let mut args =
            vec!["pip", "compile", "requirements.in", "--output-file", "requirements.txt", "--universal"];
        args.extend(["--generate-hashes", "--no-header", "--no-annotate", "--python-version", python]);
        args.extend((!may_build).then_some("--no-build"));
        self.run("uv pip compile", &args, &self.python.program, folder, &self.with_registries).await?;

        let text = programs::read_contained(folder, &folder.join("requirements.txt")).map_err(unusable)?;
        let requirements = parse_requirements(&text).map_err(unusable)?;
        let own = requirements.iter().rfind(|it| normalize(&it.name) == normalize(source.bare_name()));
        let version = own.ok_or_else(|| unusable("uv did not resolve it"))?.version.clone();
        Ok((version, Tree::Pypi { python: python.to_owned(), requirements }))
    }

    /// Makes a virtual environment of `folder`, and downloads the tree into it. uv checks each download against
    /// its hashes.
    pub async fn download(
        &self,
        requirements: &[Requirement],
        may_build: bool,
        folder: &Path,
    ) -> Result<(), Error> {
        let args = ["venv", ".", "--no-project", "--allow-existing", "--no-config"];
        self.run("uv venv", &args, &self.python.program, folder, &self.basic).await?;
        let python = folder.join(SCRIPTS_FOLDER).join(PYTHON);
        // These two say which Python runs, and so what a sandbox lets the server read.
        let runtime_of_folder =
            || (programs::read_contained(folder, &folder.join("pyvenv.cfg")), paths::canonical(&python).ok());
        let runtime = runtime_of_folder();

        let lines: String = requirements.iter().map(print_requirement).collect();
        std::fs::write(folder.join("requirements.txt"), lines).map_err(write_error)?;
        let mut args =
            vec!["pip", "install", "--requirement", "requirements.txt", "--require-hashes", "--no-deps"];
        // uv would compile with the environment's Python, which runs the `.pth` files of its packages.
        args.extend(["--link-mode=copy", "--no-compile-bytecode"]);
        args.extend((!may_build).then_some("--no-build"));
        self.run("uv pip install", &args, &python, folder, &self.with_registries).await?;
        if runtime_of_folder() != runtime {
            return Err(unusable("a package replaced the Python of its environment"));
        }
        Ok(())
    }

    /// Compiles the byte code, which the server could not save later.
    pub async fn compile(&self, folder: &Path, scratch: &Path) -> Result<(), Error> {
        let (program, args) = (&self.python.program, step::strings(&["-I", "-S", "-c", COMPILE]));
        Step { name: "python", program, args, folder, scratch, access: &self.basic }.run(self.isolation).await
    }

    /// Describes what is now in `folder`.
    pub fn inspect(&self, source: &Source, folder: &Path) -> Result<Installation, Error> {
        let scripts = folder.join(SCRIPTS_FOLDER);
        let python = Interpreter { name: "python", extensions: &["py"], program: &scripts.join(PYTHON) };
        let record = find_record(source, folder).ok_or_else(|| unusable("uv did not install it"))?;
        let mut installation = Installation::new(source, folder);
        for line in programs::read_contained(folder, &record).map_err(unusable)?.lines() {
            let path = line.split(',').next().unwrap_or_default().replace('\\', "/");
            let in_scripts = path.trim_start_matches("../").strip_prefix(&format!("{SCRIPTS_FOLDER}/"));
            let Some(file) = in_scripts.filter(|_| path.starts_with("../")) else { continue };
            if let Some(words) = python.command_line(folder, &scripts.join(file)) {
                installation.programs.insert(file.trim_end_matches(".exe").to_owned(), words);
            }
        }
        installation.path = vec![scripts.clone()];
        installation.runtime = self.python.runtime();
        Ok(installation)
    }

    async fn run(
        &self,
        name: &str,
        args: &[&str],
        python: &Path,
        folder: &Path,
        access: &Access,
    ) -> Result<(), Error> {
        let mut args = step::strings(args);
        args.extend(step::strings(&["--quiet", "--color=never", "--no-python-downloads"]));
        args.push(format!("--python={}", python.display()));
        args.push(format!("--cache-dir={}", self.scratch.join("cache").display()));
        Step { name, program: &self.uv, args, folder, scratch: &self.scratch, access }
            .run(self.isolation)
            .await
    }
}

async fn find_python(uv: &Path, wanted: Option<&str>, folder: &Path) -> Result<Python, Error> {
    let find = async |request: Option<&str>| {
        let mut args = vec!["python", "find", "--no-project", "--system", "--no-cache"];
        args.extend(request);
        step::query(uv, &args, folder).await
    };
    let mut found = find(wanted).await;
    if let (Err(_), Some(version)) = (&found, wanted) {
        found = find(Some(&format!(">={version}"))).await;
    }
    let missing = |cause: String| {
        let command = format!("uv python install {}", wanted.unwrap_or_default());
        Code::Unavailable
            .error(format!("No usable Python was found: {cause}. Get one with: {}", command.trim_end()))
    };
    let program = found.map_err(|cause| missing(format!("uv python find {cause}")))?;
    let description = step::query(&program, &["-I", "-c", DESCRIBE_PYTHON], folder).await;
    serde_json::from_str(&description.map_err(|cause| missing(format!("{program} {cause}")))?)
        .map_err(unusable)
}

/// Adds the user's indexes and credentials to `basic`.
fn with_registries(basic: &Access) -> Access {
    let mut access = basic.for_downloads();
    access.add_variables("UV_*");
    access.add_setting("", "https://pypi.org https://files.pythonhosted.org");
    for name in
        ["UV_CONFIG_FILE", "UV_CREDENTIALS_DIR", "UV_CONSTRAINT", "UV_OVERRIDE", "NETRC", "SSL_CLIENT_CERT"]
    {
        access.add_path_variable(name);
    }
    let home = std::env::home_dir().unwrap_or_default();
    access.add_readable(&home.join(".netrc"));
    access.add_readable(&home.join(".local/share/uv/credentials"));
    let config_folder = paths::xdg_config_dir(&home);
    access.set("XDG_CONFIG_HOME", &config_folder);
    let chosen_file = std::env::var_os("UV_CONFIG_FILE").map(PathBuf::from);
    for file in [config_folder.join("uv/uv.toml"), "/etc/uv/uv.toml".into()].into_iter().chain(chosen_file) {
        access.add_settings_file(&file);
    }
    access
}

/// Finds the list of the files that the package itself installed.
fn find_record(source: &Source, folder: &Path) -> Option<PathBuf> {
    let subfolders = |parent: PathBuf| {
        let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
    };
    // The packages are in `Lib/site-packages` on Windows, and in `lib/python3.N/site-packages` elsewhere.
    let libraries = subfolders(folder.to_owned()).flat_map(|it| subfolders(it.clone()).chain([it]));
    let site_packages = libraries.flat_map(subfolders).filter(|path| path.ends_with("site-packages"));
    let is_own = |path: &PathBuf| {
        let name =
            path.file_name().and_then(|name| name.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-'));
        name.is_some_and(|(name, _version)| normalize(name) == normalize(source.bare_name()))
    };
    site_packages.flat_map(subfolders).find(is_own).map(|metadata| metadata.join("RECORD"))
}

fn normalize(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Parses what `uv pip compile` wrote. Options such as `--index-url` are this machine's, and are left out.
fn parse_requirements(text: &str) -> Result<Vec<Requirement>, String> {
    let joined = text.replace("\r\n", "\n").replace("\\\n", " ");
    let lines =
        joined.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '-']));
    let parse = |line: &str| {
        let mut parts = line.split("--hash=").map(str::trim);
        let requirement = parts.next().unwrap_or_default();
        let hashes: Vec<_> = parts.map(str::to_owned).collect();
        let (pinned, marker) = match requirement.split_once(';') {
            Some((pinned, marker)) => (pinned.trim(), Some(marker.trim().to_owned())),
            None => (requirement, None),
        };
        match pinned.split_once("==") {
            Some((name, version)) if !hashes.is_empty() && !pinned.contains(['@', '/']) => {
                Ok(Requirement { name: name.to_owned(), version: version.to_owned(), marker, hashes })
            }
            _ => {
                let name = text::printable_name(pinned.split([' ', '=']).next().unwrap_or_default());
                Err(format!("{name} has no version and hash from an index, so it cannot be pinned"))
            }
        }
    };
    lines.map(parse).collect()
}

fn print_requirement(requirement: &Requirement) -> String {
    let marker = requirement.marker.as_ref().map(|marker| format!(" ; {marker}")).unwrap_or_default();
    let hashes: String = requirement.hashes.iter().map(|hash| format!(" --hash={hash}")).collect();
    format!("{}=={}{marker}{hashes}\n", requirement.name, requirement.version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_keep_their_markers_and_hashes_and_lose_the_index() {
        let compiled = "--index-url https://corp.test/simple\n\n\
                        a==1.0 \\\n    --hash=sha256:01 \\\n    --hash=sha256:02\n\
                        b==2 ; sys_platform == 'win32' \\\n    --hash=sha256:03\n";
        let printed: String = parse_requirements(compiled).unwrap().iter().map(print_requirement).collect();
        assert_eq!(
            printed,
            "a==1.0 --hash=sha256:01 --hash=sha256:02\nb==2 ; sys_platform == 'win32' --hash=sha256:03\n"
        );
    }

    #[test]
    fn a_requirement_without_a_hash_or_from_a_url_is_refused() {
        assert!(parse_requirements("a==1\n").is_err());
        let error =
            parse_requirements("a @ https://user:secret@corp.test/a.whl --hash=sha256:01\n").unwrap_err();
        assert!(error.starts_with("a has no version"), "{error}");
    }
}
