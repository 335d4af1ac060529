//! Keeps the daemon's [`ServerStore`] up to date without reading a file on the serving thread.
//!
//! The serving thread only checks, with one `lstat` each, that files on a local disk are unchanged. Anything else
//! goes to another thread, and only the requests that depend on those files wait for it.

use std::path::Path;
use std::sync::Arc;

use super::project::Project;
use super::store::{ServerStore, Source};
use super::surroundings::{Surroundings, Survey};
use crate::platform::files::WatchedFile;
use crate::util::blocking;
use crate::util::sync::Mutex;

/// Brings all that matters to a caller in `cwd` up to date. If a disk does not answer, the store refuses the
/// look-ups that depend on it.
pub async fn reload(store: &Arc<Mutex<ServerStore>>, cwd: Option<&Path>) {
    let are_own_files_current = store.lock().are_own_files_known_current(cwd.is_some());
    if !are_own_files_current {
        Box::pin(read(store, Source::OwnFiles)).await;
    }
    // The user's own files come first, because they say which projects are trusted.
    let roots = store.lock().projects_to_check(cwd);
    for root in roots {
        Box::pin(read(store, Source::Project(root))).await;
    }
}

/// Looks around the directory `cwd`.
pub async fn survey(store: &Mutex<ServerStore>, cwd: &Path, survey: Survey) -> Surroundings {
    let (own, settings) = {
        let store = store.lock();
        (store.own.clone(), store.settings.clone())
    };
    let directory = cwd.to_owned();
    let read = move || Surroundings::read(&directory, survey, &settings, &own.trust);
    blocking::on_disk(cwd, read).await.unwrap_or_else(|| Surroundings::unreadable(cwd))
}

async fn read(store: &Arc<Mutex<ServerStore>>, source: Source) {
    let path = store.lock().path_of(&source).to_owned();
    let (shared, to_read) = (store.clone(), source.clone());
    let finished = blocking::on_disk(&path, move || match &to_read {
        Source::OwnFiles => read_own_files(&shared),
        Source::Project(root) => read_project(&shared, root),
    });
    let has_answered = finished.await.is_some();
    store.lock().set_responsive(source, has_answered);
}

/// The lock is never held while a file is touched, nor while the old snapshot is freed.
fn read_own_files(store: &Mutex<ServerStore>) {
    let (old, home, settings) = {
        let store = store.lock();
        (store.own.clone(), store.home.clone(), store.settings.clone())
    };
    if !old.has_settings(&settings) || !old.is_current(true, WatchedFile::is_unchanged) {
        let (new, has_changed) = old.read_again(&home, &settings);
        store.lock().adopt_own_files(new, has_changed);
    }
}

fn read_project(store: &Mutex<ServerStore>, root: &Path) {
    let (watched, settings) = {
        let store = store.lock();
        (store.files_of_project(root), store.settings.clone())
    };
    if !watched.is_some_and(|files| files.iter().all(WatchedFile::is_unchanged)) {
        let project = Project::read(root, &settings);
        let files = project.watch();
        let replaced = store.lock().adopt_project(project, files, settings);
        drop(replaced);
    }
}
