//! The commands that run several calls: `batch` and `run`.

use std::process::ExitCode;

use super::call::{self, FileReader};
use super::call_flags::{CallFlags, ResultFlags};
use super::console::Console;
use super::{arguments, completions, local_files, output};
use crate::api::{self, Action, CallOptions, Code, Error, Format, Resume, Shaping, Unfinished};
use crate::render::store;
use crate::util::json::JsonText;

#[derive(clap::Args)]
#[command(
    override_usage = "mcp-on-demand batch [OPTIONS] [NAME] <JSON>\n       mcp-on-demand batch [OPTIONS] --resume <ID>"
)]
pub struct Batch {
    /// The server of each step that has no mcpName; leave it out if every step has one
    #[arg(add = completions::servers(), required_unless_present = "resume")]
    name: Option<String>,
    /// The steps, as [{"tool":NAME,"args":{…}},…], or - to read them from stdin. A step may have the jq filters
    /// "if" and "forEach", and "concurrency"
    #[arg(value_name = "JSON")]
    steps: Option<String>,
    /// End the batch at the first result with isError
    #[arg(long)]
    stop_on_error: bool,
    /// Print only what this jq filter selects from {"results":[…]}
    #[arg(long, value_name = "FILTER")]
    jq: Option<String>,
    /// Send file:// strings as they are, instead of the files' text
    #[arg(long)]
    no_file_refs: bool,
    #[command(flatten)]
    resume: ResumeFlags,
    #[command(flatten)]
    flags: CallFlags,
}

#[derive(clap::Args)]
pub struct Run {
    /// The workflow's name; leave it out to list the workflows
    workflow: Option<String>,
    /// key=value, key:=json, key=@file; or a JSON object, or - to read one from stdin
    args: Vec<String>,
    #[command(flatten)]
    result: ResultFlags,
    #[command(flatten)]
    resume: ResumeFlags,
    #[command(flatten)]
    flags: CallFlags,
    /// Run the workflow as a background job, and print the job's id
    #[arg(long, conflicts_with = "resume")]
    detach: bool,
}

#[derive(clap::Args)]
struct ResumeFlags {
    /// Go on with an unfinished run, without repeating its finished calls; `last` is the latest in this directory
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
    /// With --resume, go on without the calls that failed or whose outcome is unknown
    #[arg(long, requires = "resume")]
    skip: bool,
    /// With --resume, make those calls again
    #[arg(long, requires = "resume", conflicts_with = "skip")]
    rerun: bool,
}

impl Batch {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let reader = FileReader::choose(console, self.no_file_refs);
        let batch = self.read_steps(console, reader)?;
        batch.notices.iter().for_each(|notice| output::notice(notice));
        let run_id = self.resume.run_id();
        let options = self.flags.options(reader == FileReader::Daemon);
        let action = Action::Batch(api::Batch {
            options: CallOptions { run_id: Some(run_id.clone()), ..options },
            stop_on_error: self.stop_on_error,
            shaping: Shaping { jq: self.jq, full: self.flags.full, ..Shaping::default() },
            resume: self.resume.to_api(),
            ..batch
        });
        let request = self.flags.request(console, action, Format::Json)?;
        let format = request.format;
        let reply = console.send(request).map_err(|error| with_way_to_resume(error, "batch", &run_id))?;
        // A filter makes the daemon answer in text, so only --json prints the reply around that text.
        let is_text = reply.response.text.is_some();
        console.show(&reply, if is_text { console.format_flag.unwrap_or(Format::Text) } else { format })
    }

    fn read_steps(&self, console: &Console, reader: FileReader) -> Result<api::Batch, Error> {
        let (name, steps) = match (&self.name, &self.steps) {
            (name, Some(steps)) => (name.as_deref(), steps.as_str()),
            (steps, None) => (None, steps.as_deref().unwrap_or("[]")),
        };
        let steps = arguments::json(steps, console.client.settings.max_request_size)?;
        let fields = JsonText::empty_object().with("mcpName", &name).with_json("toolCalls", &steps);
        let fields =
            if reader == FileReader::Cli { local_files::expand(&console.client, &fields)? } else { fields };
        api::Batch::read(&fields)
    }
}

impl Run {
    pub fn run(self, console: &Console) -> Result<ExitCode, Error> {
        let detach = self.result.detach(console, self.detach)?;
        let run_id = self.resume.run_id();
        let options = CallOptions { run_id: Some(run_id.clone()), ..self.flags.options(false) };
        let shaping = self.result.shaping(console, self.flags.full);
        let action = match (self.resume.to_api(), self.workflow) {
            (Some(resume), _) => {
                if !self.args.is_empty() {
                    output::notice("A resumed run keeps the parameters that it began with.");
                }
                let no_steps =
                    api::Batch::read(&JsonText::empty_object().with_json("toolCalls", &JsonText::array([])))?;
                Action::Batch(api::Batch { options, shaping, resume: Some(resume), ..no_steps })
            }
            (None, Some(name)) => {
                let step =
                    call::step(console, api::WORKFLOWS.to_owned(), name, &self.args, FileReader::Nobody)?;
                Action::Run(Some(api::Call { step, options, shaping, detach }))
            }
            (None, None) => Action::Run(None),
        };
        let request = self.flags.request(console, action, Format::Text)?;
        self.result.run(console, request).map_err(|error| with_way_to_resume(error, "run", &run_id))
    }
}

impl ResumeFlags {
    /// Returns the id of the run that is resumed, or one for a new run.
    fn run_id(&self) -> String {
        self.resume.clone().unwrap_or_else(store::new_id)
    }

    fn to_api(&self) -> Option<Resume> {
        let unfinished = match (self.skip, self.rerun) {
            (true, _) => Some(Unfinished::Skip),
            (_, true) => Some(Unfinished::Rerun),
            _ => None,
        };
        self.resume.clone().map(|id| Resume { id, unfinished })
    }
}

/// Names the run in the error of a request that lost its daemon, since no reply can name it.
fn with_way_to_resume(mut error: Error, command: &str, run_id: &str) -> Error {
    if error.code == Code::OutcomeUnknown {
        error.message +=
            &format!("\nTo go on without repeating a call: mcp-on-demand {command} --resume {run_id}");
    }
    error
}
