//! Hooks that let the test suite override values and inject faults. They do nothing without the
//! `test-support` feature.

use std::sync::LazyLock;

fn variable(name: &str) -> Option<String> {
    cfg!(feature = "test-support").then(|| std::env::var(name).ok()).flatten()
}

/// Overrides the version, so that one binary can act as an older or newer release.
pub fn version() -> Option<&'static str> {
    static VERSION: LazyLock<Option<String>> = LazyLock::new(|| variable("TEST_VERSION"));
    VERSION.as_deref()
}

/// Overrides the default port, so that tests can provoke port conflicts without using the real one.
pub fn default_port() -> Option<u16> {
    variable("TEST_DEFAULT_PORT")?.parse().ok()
}

/// Makes shims on Linux search for orphaned processes, as they must on macOS, instead of adopting them.
#[cfg(unix)]
pub fn without_subreaper() -> bool {
    variable("TEST_WITHOUT_SUBREAPER").is_some()
}

/// Makes a daemon on Linux run its helpers from a copy of its binary, as it must on macOS and Windows.
pub fn without_proc_self_exe() -> bool {
    variable("TEST_WITHOUT_PROC_SELF_EXE").is_some()
}

/// Turns off the counting of tokens, for tests that do not look at it. Loading the tokenizer costs more than
/// the rest of a typical test.
pub fn without_tokenizer() -> bool {
    variable("TEST_WITHOUT_TOKENIZER").is_some()
}

/// Caps the Landlock ABI that sandboxes use, so that a new kernel can act as an older one.
pub fn landlock_abi_limit() -> Option<u32> {
    variable("TEST_LANDLOCK_ABI")?.parse().ok()
}

/// Panics if the file named by `TEST_PANIC_FILE` exists. The file is deleted, so the panic happens once.
pub fn panic_if_asked() {
    static TRIGGER: LazyLock<Option<String>> = LazyLock::new(|| variable("TEST_PANIC_FILE"));
    if let Some(path) = TRIGGER.as_ref() {
        assert!(std::fs::remove_file(path).is_err(), "a test asked for this panic");
    }
}
