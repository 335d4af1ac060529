//! The system's files, which every sandbox may read.

/// Programs, libraries, and the settings that they need. The rest of `/etc` stays out, because it can hold
/// passwords and keys.
const PATHS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/home/linuxbrew/.linuxbrew",
    "/nix/store",
    "/run/current-system/sw",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
];

/// Entries of `/etc`, where a final `*` stands for any ending.
const SETTINGS: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "chromium*",
    "crypto-policies",
    "fonts",
    "gai.conf",
    "gitconfig",
    "group",
    "host.conf",
    "java*",
    "ld.so.cache",
    "ld-musl-*",
    "locale.alias",
    "localtime",
    "magic",
    "mime.types",
    "os-release",
    "passwd",
    "perl",
    "php*",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "python*",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];

pub const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The files that say how names are resolved. A network namespace gets versions of its own.
pub const RESOLVER_FILES: &[&str] = &["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"];

/// Returns the paths of the system's files. Some of them do not exist on this system.
pub fn paths() -> Vec<std::path::PathBuf> {
    let etc = std::path::Path::new("/etc");
    let mut paths: Vec<_> = PATHS.iter().map(Into::into).collect();
    paths.extend(SETTINGS.iter().filter(|name| !name.ends_with('*')).map(|name| etc.join(name)));
    let prefixes: Vec<_> = SETTINGS.iter().filter_map(|name| name.strip_suffix('*')).collect();
    for entry in etc.read_dir().into_iter().flatten().flatten() {
        if prefixes.iter().any(|prefix| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())) {
            paths.push(entry.path());
        }
    }
    paths
}
