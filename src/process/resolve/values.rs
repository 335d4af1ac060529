//! Reads the value of a placeholder from a file or from a program's output.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::api::units::Size;
use crate::config::document;
use crate::platform::files;
use crate::platform::tree::{Ending, Program};
use crate::process::child::Child;
use crate::process::sweep::RunMarker;
use crate::util::{blocking, text};

/// The size limit for a value that is read from a file or from a command's output.
const MAX_VALUE_SIZE: Size = Size::mebibytes(1);
const COMMAND_STOP_TIMEOUT: Duration = Duration::from_millis(200);

/// `key` names the config key that the file is read for.
pub async fn read_file(path: PathBuf, key: &str) -> Result<String, String> {
    let unreadable = format!("cannot read {} for {}", path.display(), text::printable_name(key));
    let content = blocking::always(move || files::read_bounded(&path, MAX_VALUE_SIZE.0)).await;
    content
        .map_err(|cause| cause.to_string())
        .and_then(|bytes| document::text(&bytes))
        .map_err(|cause| format!("{unreadable}: {cause}"))
}

/// Runs `program` to its end, and returns its stdout.
pub async fn read_output(program: Program, run_marker: &RunMarker) -> Result<String, String> {
    let (mut child, stdin, stdout) = Child::spawn(program, COMMAND_STOP_TIMEOUT, run_marker, None)
        .map_err(|cause| format!("could not be run: {cause}"))?;
    drop(stdin);
    child.tree.start_server().await.map_err(|ending| ending.to_string())?;
    let read_output = async move {
        let mut output = Vec::new();
        stdout.take(MAX_VALUE_SIZE.0 + 1).read_to_end(&mut output).await.map(|_| output)
    };
    let (output, ending) = tokio::join!(read_output, child.tree.ended());
    child.stop().await;
    let output = output.map_err(|cause| format!("printed output that cannot be read: {cause}"))?;
    match ending {
        // The closed pipe may have ended the program, so its status says nothing.
        _ if output.len() > MAX_VALUE_SIZE.bytes() => Err(format!("printed more than {MAX_VALUE_SIZE}")),
        Ending::Status(0) => {
            String::from_utf8(output).map_err(|_| "printed output that is not UTF-8 text".to_owned())
        }
        ending => Err(format!("{ending}; run it in a shell to see why")),
    }
}
