//! The argument `flags` of the gateway's tools. Models know grep's flags, and one string for all of them takes far
//! fewer tokens in a definition than a property for each.

use clap::Parser;

use crate::api::{Action, Code, Error, JobCommand, LineFilter};
use crate::util::text;

const MAX_BYTES: usize = 1024;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Flags {
    #[command(flatten)]
    lines: LineFilter,
    #[arg(long)]
    diff: bool,
    #[arg(long)]
    allow_excerpt: bool,
}

/// Sets the fields of `action` that `flags` stand for.
pub fn apply(flags: &str, action: &mut Action) -> Result<(), Error> {
    let words = (flags.len() <= MAX_BYTES).then(|| shlex::split(flags)).flatten();
    let words = words.ok_or_else(|| invalid("they are too long, or a quote is not closed"))?;
    let flags = Flags::try_parse_from(words).map_err(|cause| {
        let cause = cause.to_string();
        invalid(cause.lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    let (lines, diff) = match action {
        Action::Call(call) => {
            call.options.allow_excerpt = flags.allow_excerpt;
            (&mut call.shaping.lines, Some(&mut call.shaping.diff))
        }
        Action::Job(JobCommand::Wait { shaping, .. }) => (&mut shaping.lines, Some(&mut shaping.diff)),
        Action::Result(excerpt) => (&mut excerpt.lines, None),
        _ => return Ok(()),
    };
    match diff {
        Some(diff) => *diff = flags.diff,
        None if flags.diff => return Err(invalid("--diff is for call and job")),
        None => {}
    }
    *lines = LineFilter {
        grep: lines.grep.take().or(flags.lines.grep),
        lines: lines.lines.or(flags.lines.lines),
        ..flags.lines
    };
    Ok(())
}

fn invalid(cause: &str) -> Error {
    Code::BadRequest.error(format!(
        "Invalid flags: {}. Nothing ran; use -A N, -B N, -C N, -i, --count, --lines A-B or --diff.",
        text::printable_name(cause)
    ))
}
