//! Resolves and installs a package with npm.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Access;
use super::lock_file::{Locked, Tree, npm_name};
use super::programs::{self, Interpreter};
use super::step::{self, Isolation, Step, unusable, write_error};
use super::store::Installation;
use crate::api::{Code, Error};
use crate::config::package::Source;
use crate::platform::paths;
use crate::util::text;

/// The flags of every step, which override the user's settings. `--git` names no program, because npm would run
/// the scripts of a git dependency while it resolves.
#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "--no-audit", "--no-fund", "--no-update-notifier", "--no-progress", "--no-color", "--loglevel=error",
    "--package-lock", "--lockfile-version=3", "--install-strategy=hoisted", "--bin-links", "--no-dry-run",
    "--no-global", "--include=optional", "--git=git-dependencies-are-not-supported",
];

const DESCRIBE_NODE: &str = "process.report.excludeNetwork = true; JSON.stringify({\
    program: process.execPath, os: process.platform, cpu: process.arch, \
    libc: process.report.getReport().header.glibcVersionRuntime ? 'glibc' : 'musl'})";

/// Node, and this machine in npm's terms.
#[derive(Deserialize)]
struct Node {
    program: PathBuf,
    os: String,
    cpu: String,
    libc: String,
}

impl Node {
    /// Whether `package` is made for exactly this kind of machine, as the binary of a native module is.
    fn is_target_of(&self, package: &Value) -> bool {
        let lists = |key: &str, own: &str| {
            package[key].as_array().is_some_and(|list| list.iter().any(|it| it == own))
        };
        lists("os", &self.os)
            && lists("cpu", &self.cpu)
            && (package["libc"].is_null() || lists("libc", &self.libc))
    }
}

pub struct Npm<'a> {
    node: Node,
    /// npm's own script.
    cli: PathBuf,
    /// What a step may use if it runs a package's code.
    basic: Access,
    /// What a step may use if it talks to the registries.
    with_registries: Access,
    scratch: PathBuf,
    isolation: &'a Isolation,
}

impl<'a> Npm<'a> {
    /// Finds Node, npm and the user's settings. `scratch` is an empty folder.
    pub async fn find(scratch: PathBuf, isolation: &'a Isolation) -> Result<Self, Error> {
        let missing = |cause: &str| {
            Code::Unavailable.error(format!(
                "{cause}. Install Node.js, which includes npm, from https://nodejs.org or with your system's package manager."
            ))
        };
        // A version manager's `node` is a script that chooses the real one, which a sandbox would keep it from.
        let on_path = paths::find_on_path("node").ok_or_else(|| missing("node was not found on PATH"))?;
        let node = step::query(&on_path, &["-p", DESCRIBE_NODE], &scratch).await;
        let node = node.map_err(|cause| missing(&format!("node {cause}")))?;
        let node: Node = serde_json::from_str(&node).map_err(unusable)?;
        let cli = find_cli(&node.program).ok_or_else(|| missing("npm was not found on PATH"))?;

        let mut basic = Access::basic();
        basic.add_readable(&node.program);
        basic.add_readable(cli.ancestors().nth(2).unwrap_or(&cli));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders =
            node.program.parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
        basic.set("PATH", std::env::join_paths(folders).unwrap_or_default());

        // A manifest keeps npm from taking a folder above for the project.
        std::fs::write(scratch.join("package.json"), "{}").map_err(write_error)?;
        let list_settings = [&cli.to_string_lossy(), "config", "list", "--json", "--logs-max=0"];
        let settings = step::query(&node.program, &list_settings, &scratch).await;
        let settings =
            settings.map_err(|cause| Code::Unavailable.error(format!("npm config list {cause}.")))?;
        let with_registries = with_registries(&basic, &serde_json::from_str(&settings).map_err(unusable)?);
        Ok(Self { node, cli, basic, with_registries, scratch, isolation })
    }

    /// Returns the version that `source` stands for now, and its tree. No package's code runs.
    pub async fn resolve(
        &self,
        source: &Source,
        with: &[Source],
        folder: &Path,
    ) -> Result<(String, Tree), Error> {
        let wanted =
            with.iter().chain([source]).map(|it| (&*it.name, it.versions.as_deref().unwrap_or("latest")));
        write_json(&folder.join("package.json"), &manifest(wanted))?;
        let args = ["install", "--package-lock-only", "--ignore-scripts"];
        self.run("npm install", &args, folder, &self.scratch, &self.with_registries).await?;

        #[derive(Deserialize)]
        struct NpmLock {
            packages: BTreeMap<String, Value>,
        }
        let text = programs::read_contained(folder, &folder.join("package-lock.json")).map_err(unusable)?;
        let packages = portable(serde_json::from_str::<NpmLock>(&text).map_err(unusable)?.packages)?;
        let version =
            packages.get(&format!("node_modules/{}", source.name)).and_then(|it| it["version"].as_str());
        let version = version.ok_or_else(|| unusable("npm did not resolve it"))?.to_owned();
        Ok((version, Tree::Npm(packages)))
    }

    /// Downloads the tree into `folder`. npm checks each download against its hash.
    pub async fn download(
        &self,
        locked: &Locked,
        packages: &BTreeMap<String, Value>,
        folder: &Path,
    ) -> Result<(), Error> {
        check_hashes(packages)?;
        let version_of = |name: &str| packages.get(&format!("node_modules/{name}"))?["version"].as_str();
        let with = locked.with.iter().filter_map(|it| Some((&*it.name, version_of(&it.name)?)));
        let root = manifest(with.chain([(&*locked.package.name, &*locked.version)]));
        let mut all = packages.clone();
        all.insert(String::new(), root.clone());
        write_json(&folder.join("package.json"), &root)?;
        write_json(&folder.join("package-lock.json"), &json!({"lockfileVersion": 3, "packages": all}))?;
        self.run("npm ci", &["ci", "--ignore-scripts"], folder, &self.scratch, &self.with_registries).await?;
        // npm leaves out an optional package that it cannot fetch, whose hash is wrong, or that does not fit on the disk.
        match packages.iter().find(|(path, it)| self.node.is_target_of(it) && !folder.join(path).exists()) {
            Some((path, _)) => Err(unusable(format!(
                "npm left out {}, which this machine needs; check the registry, the free space and Node's version",
                text::printable_name(npm_name(path))
            ))),
            None => Ok(()),
        }
    }

    /// Runs the install scripts. They may reach public hosts, but get neither the user's settings nor the cache of
    /// the downloads.
    pub async fn run_scripts(&self, folder: &Path, scratch: &Path) -> Result<(), Error> {
        let mut access = self.basic.clone();
        access.is_online = true;
        access.set("npm_config_userconfig", scratch.join("no-user-settings"));
        access.set("npm_config_globalconfig", scratch.join("no-global-settings"));
        // Newer versions of npm run only the scripts of listed packages, and older ones ignore this.
        access.set("npm_config_dangerously_allow_all_scripts", "true");
        self.run("npm rebuild", &["rebuild", "--no-ignore-scripts"], folder, scratch, &access).await
    }

    /// Describes what is now in `folder`.
    pub fn inspect(&self, source: &Source, folder: &Path) -> Result<Installation, Error> {
        let root = folder.join("node_modules").join(&source.name);
        let text = programs::read_contained(folder, &root.join("package.json")).map_err(unusable)?;
        let manifest: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(unusable)?;
        let files: Vec<(&str, &Value)> = match &manifest["bin"] {
            Value::Object(files) => files.iter().map(|(name, file)| (name.as_str(), file)).collect(),
            file => vec![(source.name.as_str(), file)],
        };
        let node =
            Interpreter { name: "node", extensions: &["js", "mjs", "cjs"], program: &self.node.program };
        let mut installation = Installation::new(source, folder);
        for (name, file) in files {
            if let Some(words) = file.as_str().and_then(|file| node.command_line(folder, &root.join(file))) {
                installation.programs.insert(name.rsplit('/').next().unwrap_or(name).to_owned(), words);
            }
        }
        installation.path = vec![folder.join("node_modules").join(".bin")];
        installation.path.extend(self.node.program.parent().map(Path::to_owned));
        installation.runtime = vec![self.node.program.clone()];
        Ok(installation)
    }

    async fn run(
        &self,
        name: &str,
        args: &[&str],
        folder: &Path,
        scratch: &Path,
        access: &Access,
    ) -> Result<(), Error> {
        let cache = format!("--cache={}", scratch.join("cache").display());
        let args = step::strings(&[&[&*self.cli.to_string_lossy()], args, FLAGS, &[&cache]].concat());
        Step { name, program: &self.node.program, args, folder, scratch, access }.run(self.isolation).await
    }
}

/// Returns the names of the packages in `folder` that have install scripts.
pub fn with_scripts(packages: &BTreeMap<String, Value>, folder: &Path) -> Vec<String> {
    let scripted =
        packages.iter().filter(|(path, it)| it["hasInstallScript"] == true && folder.join(path).exists());
    scripted.map(|(path, _)| npm_name(path).to_owned()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Finds the script of the `npm` on `PATH`, or else of the npm that came with `node`.
fn find_cli(node: &Path) -> Option<PathBuf> {
    let bundled =
        ["../lib/node_modules", "node_modules"].map(|it| node.with_file_name(it).join("npm/bin/npm-cli.js"));
    let candidates = paths::find_on_path("npm").into_iter().chain(bundled);
    candidates.filter_map(|path| paths::canonical(&path).ok()).find(|path| path.ends_with("bin/npm-cli.js"))
}

/// Adds the user's registries and credentials to `basic`. `settings` is what `npm config list` printed.
fn with_registries(basic: &Access, settings: &BTreeMap<String, Value>) -> Access {
    let mut access = basic.for_downloads();
    access.add_variables("npm_config_*");
    for (key, value) in settings {
        match (key.as_str(), value.as_str()) {
            ("userconfig" | "globalconfig", Some(path)) => {
                access.add_settings_file(Path::new(path));
                access.set(&format!("npm_config_{key}"), path);
            }
            ("cafile", Some(path)) => access.add_readable(Path::new(path)),
            (key, Some(url)) if key.ends_with("registry") || key.ends_with("proxy") => {
                access.add_setting(key, url)
            }
            _ => {}
        }
    }
    access
}

/// Makes the manifest of a project that depends on these names and versions.
fn manifest<'a>(dependencies: impl Iterator<Item = (&'a str, &'a str)>) -> Value {
    json!({"private": true, "dependencies": dependencies.collect::<Value>()})
}

fn write_json(path: &Path, value: &Value) -> Result<(), Error> {
    std::fs::write(path, value.to_string()).map_err(write_error)
}

/// Drops the root, and the addresses that came from this machine's registry. An address stays only if a package
/// itself asks for it.
fn portable(mut packages: BTreeMap<String, Value>) -> Result<BTreeMap<String, Value>, Error> {
    packages.remove("");
    let lists = packages.values().flat_map(|it| [&it["dependencies"], &it["optionalDependencies"]]);
    let wanted = lists.filter_map(Value::as_object).flat_map(|list| list.values().filter_map(Value::as_str));
    let wanted_urls: HashSet<String> =
        wanted.filter(|it| it.starts_with("http")).map(str::to_owned).collect();
    for package in packages.values_mut().filter_map(Value::as_object_mut) {
        if !package.get("resolved").and_then(Value::as_str).is_some_and(|url| wanted_urls.contains(url)) {
            package.shift_remove("resolved");
        }
        // These can change without the package changing, and npm needs none of them.
        for key in ["deprecated", "funding", "license"] {
            package.shift_remove(key);
        }
    }
    check_hashes(&packages)?;
    Ok(packages)
}

fn check_hashes(packages: &BTreeMap<String, Value>) -> Result<(), Error> {
    let is_pinned = |package: &Value| {
        package["integrity"].as_str().is_some_and(|hash| hash.starts_with("sha"))
            || package["inBundle"] == true
    };
    match packages.iter().find(|(_, package)| !is_pinned(package)) {
        Some((path, _)) => Err(unusable(format!(
            "{} has no hash, so it cannot be pinned",
            text::printable_name(npm_name(path))
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn portable_of(packages: Value) -> Result<Value, Error> {
        portable(serde_json::from_value(packages).unwrap()).map(|packages| json!(packages))
    }

    #[test]
    fn only_an_address_that_a_package_asks_for_stays_in_the_lock() {
        let cdn = "https://cdn.test/b.tgz";
        let packages = portable_of(json!({
            "": {"dependencies": {"a": "latest"}},
            "node_modules/a": {"resolved": "https://corp.test/a.tgz", "integrity": "sha512-a", "dependencies": {"b": cdn}},
            "node_modules/b": {"resolved": cdn, "integrity": "sha512-b"},
        }));
        let expected = json!({
            "node_modules/a": {"integrity": "sha512-a", "dependencies": {"b": cdn}},
            "node_modules/b": {"resolved": cdn, "integrity": "sha512-b"},
        });
        assert_eq!(packages.unwrap(), expected);
    }

    #[test]
    fn a_package_is_for_this_machine_only_if_it_names_all_of_it() {
        let node =
            Node { program: PathBuf::new(), os: "linux".into(), cpu: "x64".into(), libc: "glibc".into() };
        assert!(node.is_target_of(&json!({"os": ["linux"], "cpu": ["arm64", "x64"]})));
        assert!(node.is_target_of(&json!({"os": ["linux"], "cpu": ["x64"], "libc": ["glibc"]})));
        assert!(!node.is_target_of(&json!({"os": ["linux"], "cpu": ["x64"], "libc": ["musl"]})));
        assert!(!node.is_target_of(&json!({"os": ["darwin"], "cpu": ["x64"]})));
        assert!(!node.is_target_of(&json!({})));
    }

    #[test]
    fn a_package_without_a_hash_is_refused() {
        let error = portable_of(json!({"node_modules/a": {"resolved": "../a", "link": true}})).unwrap_err();
        assert!(error.message.contains("a has no hash"));
    }
}
