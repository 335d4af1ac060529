//! Makes tiny MCP server packages, as npm tarballs, wheels and source distributions.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::support::{RunningCommand, Value, json};

/// One version of a package. Each package is an MCP server, and can also be another package's dependency.
///
/// | Tool | Returns |
/// | --- | --- |
/// | `info` | `name`, `version`, `dependency` (its version), `program`, `args`, `env`, `cwd`; on npm `isBuilt` |
/// | `read path=…` | The file's `text` |
/// | `wait started=… until=…` | Creates one file, waits for the other, and adds `isStillInstalled` to `info` |
#[derive(Clone)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// The names of the programs, which all run the server. The default is the name without its scope.
    pub programs: Vec<String>,
    /// A package of which any version will do.
    pub dependency: Option<&'static str>,
    /// On PyPI, the extra that the dependency belongs to.
    pub extra: Option<&'static str>,
    /// A shell command. On npm this is `postinstall`, and `isBuilt` says whether it made the file `built`. On
    /// PyPI the package then has no wheel, and building it runs the command.
    pub install_script: Option<String>,
    /// The names and descriptions of the tools that the server lists.
    pub tools: Vec<(&'static str, &'static str)>,
    /// Whether the server exits at its start, saying "this version crashes".
    pub crashes: bool,
}

/// A file that a registry serves.
pub(super) struct Archive {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Package {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            programs: vec![name.rsplit('/').next().unwrap().to_owned()],
            dependency: None,
            extra: None,
            install_script: None,
            tools: vec![("info", "Describes the server"), ("read", "Reads a file"), ("wait", "Waits")],
            crashes: false,
        }
    }

    fn about(&self) -> Vec<u8> {
        let schema = json!({"type": "object"});
        let tool =
            |(name, text): (&str, &str)| json!({"name": name, "description": text, "inputSchema": schema});
        let about = json!({
            "name": self.name,
            "version": self.version,
            "dependency": self.dependency,
            "tools": self.tools.iter().copied().map(tool).collect::<Vec<_>>(),
            "crashes": self.crashes,
        });
        about.to_string().into()
    }

    pub(super) fn npm_manifest(&self) -> Value {
        let mut manifest = json!({"name": self.name, "version": self.version, "main": "index.mjs"});
        for program in &self.programs {
            manifest["bin"][program] = json!(format!("{program}.mjs"));
        }
        if let Some(dependency) = self.dependency {
            manifest["dependencies"][dependency] = json!("*");
        }
        if let Some(script) = &self.install_script {
            manifest["scripts"]["postinstall"] = json!(script);
        }
        manifest
    }

    pub(super) fn npm_tarball(&self) -> Archive {
        let mut files = vec![
            ("package.json".to_owned(), self.npm_manifest().to_string().into()),
            ("index.mjs".to_owned(), format!("export const version = {:?};", self.version).into()),
            ("about.json".to_owned(), self.about()),
        ];
        for program in &self.programs {
            files.push((format!("{program}.mjs"), include_bytes!("server.mjs").into()));
        }
        let name = format!("{}-{}.tgz", self.name.rsplit('/').next().unwrap(), self.version);
        Archive { name, bytes: pack("package", &files, "tar -czf archive package") }
    }

    /// Makes a wheel, or a source distribution if the package has an install script.
    pub(super) fn python_archive(&self) -> Archive {
        let wheel = self.wheel();
        let Some(script) = &self.install_script else { return wheel };
        let project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
        let files = [
            ("PKG-INFO".to_owned(), self.python_metadata().into()),
            ("pyproject.toml".to_owned(), project.into()),
            ("backend.py".to_owned(), include_bytes!("backend.py").into()),
            ("install.sh".to_owned(), script.clone().into()),
            (wheel.name, wheel.bytes),
        ];
        let folder = format!("{}-{}", self.module(), self.version);
        let bytes = pack(&folder, &files, &format!("tar -czf archive {folder}"));
        Archive { name: format!("{folder}.tar.gz"), bytes }
    }

    fn module(&self) -> String {
        self.name.replace('-', "_")
    }

    fn python_metadata(&self) -> String {
        let requirement = match (self.dependency, self.extra) {
            (Some(name), Some(extra)) => {
                format!("Provides-Extra: {extra}\nRequires-Dist: {name}; extra == '{extra}'\n")
            }
            (Some(name), None) => format!("Requires-Dist: {name}\n"),
            (None, _) => String::new(),
        };
        format!("Metadata-Version: 2.2\nName: {}\nVersion: {}\n{requirement}", self.name, self.version)
    }

    fn wheel(&self) -> Archive {
        let module = self.module();
        let info = format!("{module}-{}.dist-info", self.version);
        let scripts: String = self.programs.iter().map(|name| format!("{name} = {module}:main\n")).collect();
        let format = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
        let mut files = vec![
            (format!("{module}/__init__.py"), include_bytes!("server.py").into()),
            (format!("{module}/about.json"), self.about()),
            (format!("{info}/METADATA"), self.python_metadata().into()),
            (format!("{info}/WHEEL"), format.into()),
            (format!("{info}/entry_points.txt"), format!("[console_scripts]\n{scripts}").into()),
        ];
        let mut record = format!("{info}/RECORD,,\n");
        for (path, bytes) in &files {
            let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
            record += &format!("{path},sha256={hash},{}\n", bytes.len());
        }
        files.push((format!("{info}/RECORD"), record.into()));
        Archive {
            name: format!("{module}-{}-py3-none-any.whl", self.version),
            bytes: pack("wheel", &files, "python3 -m zipfile -c archive wheel/*"),
        }
    }
}

/// Writes files into `folder`, runs a shell command beside that folder, and returns the `archive` that it made.
fn pack(folder: &str, files: &[(String, Vec<u8>)], command: &str) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = scratch.path().join(folder).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    RunningCommand::start(Command::new("sh").args(["-c", command]).current_dir(&scratch)).finish().ok();
    fs::read(scratch.path().join("archive")).unwrap()
}
