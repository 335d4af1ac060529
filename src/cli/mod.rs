//! The command line. Each command builds an [`Action`] for the daemon, or works on this user's files.

mod add;
mod arguments;
mod audit;
mod batch;
mod call;
mod call_flags;
mod completions;
mod connect;
mod connect_report;
mod console;
mod conversion;
mod discover;
mod doctor;
mod import;
mod index;
mod install;
mod installing;
mod job;
mod local_files;
mod login;
mod logs;
mod manager;
mod mcp;
mod output;
mod question;
mod reload;
mod remove;
mod result;
mod review;
mod sandbox;
mod secret;
mod server_json;
mod service;
mod sessions;
mod setup;
mod shutdown;
mod skill;
mod status;
mod token;
mod trust;
mod ui;
mod update;
mod upgrade;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::api::{self, Action, Error, Format};
use console::Console;
pub use upgrade::update_copy;

const EXAMPLES: &str = r#"Examples:
  mcp-on-demand search take a screenshot
  mcp-on-demand call demo add a=2 b=3 --text
  mcp-on-demand call demo echo '{"message":"hi"}'
  mcp-on-demand logs browser -f

Servers are defined in ~/.mcp-on-demand/mcp-configs.json. Fill it with `connect`, `import` or `add`."#;

const CALL_EXAMPLES: &str = r#"Examples:
  mcp-on-demand call files read_text_file path=/tmp/app.log tail=20 --text
  mcp-on-demand call browser evaluate_script pageId=1 function=@check.js --jq .title
  mcp-on-demand call demo echo '{"message":"hi"}'"#;

const AUDIT_EXAMPLES: &str = "Examples:
  mcp-on-demand audit --outcome failed --since 2h
  mcp-on-demand audit --caller ci --server files --since yesterday --until yesterday
  mcp-on-demand audit -f --json";

const CONNECT_EXAMPLES: &str = "Examples:
  mcp-on-demand connect
  mcp-on-demand connect claude-code codex --dry-run
  mcp-on-demand connect cursor --servers 'github,db-*'";

const ADD_EXAMPLES: &str = r#"Examples:
  mcp-on-demand add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  mcp-on-demand add tracker -e 'TOKEN=${secret:TRACKER_TOKEN}' -- uvx tracker-mcp
  mcp-on-demand add notes --allow-write ~/notes -- mcp-server-filesystem ~/notes
  mcp-on-demand add design https://mcp.example.com/mcp
  mcp-on-demand add time '{"command":"uvx","args":["mcp-server-time"]}'"#;

const INSTALL_EXAMPLES: &str = "Examples:
  mcp-on-demand install notes npm:@modelcontextprotocol/server-filesystem --allow-write ~/notes -- ~/notes
  mcp-on-demand install time pypi:mcp-server-time
  mcp-on-demand install";

const ALLOW_EXAMPLES: &str = "Examples:
  mcp-on-demand allow notes read ~/archive
  mcp-on-demand allow tracker net api.example.com:443";

/// Starts MCP servers when they are called, supervises them, and stops them when they are idle
#[derive(Parser)]
#[command(name = "mcp-on-demand", version, after_help = EXAMPLES)]
struct Cli<C: Subcommand> {
    #[command(subcommand)]
    command: Option<C>,
    /// Print the reply as JSON
    #[arg(long, global = true, overrides_with = "text", display_order = 100)]
    json: bool,
    /// Print the reply as compact text
    #[arg(long, global = true, display_order = 101)]
    text: bool,
    /// Use a separate process of each server, shared only by commands with this label
    #[arg(long, global = true, value_name = "LABEL", value_parser = parse_label, display_order = 102)]
    instance: Option<String>,
}

fn parse_label(text: &str) -> Result<String, String> {
    if api::is_plain_name(text) {
        Ok(text.to_owned())
    } else {
        Err(format!("it must be {}", api::PLAIN_NAME))
    }
}

// A command's arguments are added only when it is used, which is after its summary was set. A doc comment on a struct
// that derives `clap::Args` would then replace that summary in the command's help, so those structs have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Call a tool, starting its server if need be
    #[command(after_help = CALL_EXAMPLES)]
    Call(call::Call),
    /// Call several tools in order
    Batch(batch::Batch),
    /// Run a saved workflow
    Run(batch::Run),
    /// List, wait for, read or cancel the jobs that --detach started
    #[command(subcommand)]
    Job(job::Job),
    /// Find tools on all servers
    Search(discover::Search),
    /// Make search match meanings too, with a small model that this downloads
    Index(index::Index),
    /// Show every configured server
    Servers,
    /// Show a server's tools, one line each
    Tools {
        /// The server's name
        #[arg(add = completions::servers())]
        name: String,
    },
    /// Show one tool in full
    Describe(discover::Describe),
    /// Print part of a result that was too large to print in full
    Result(result::Excerpt),
    /// Show a server's resources and resource templates
    Resources(call::Listing),
    /// Read a resource
    Read(call::Read),
    /// Show a server's prompts
    Prompts(call::Listing),
    /// Get a prompt
    Prompt(call::Prompt),
    /// Write a skill or slash command that teaches an agent these commands
    Skill(skill::Skill),
    /// Start a server and show its tools; without a name, start only the daemon
    Start(sessions::Start),
    /// Stop a server and every process it started
    Stop(sessions::Session),
    /// Replace a server's process with a new one
    Restart(sessions::Session),
    /// List the sessions that are not stopped
    List,
    /// Show a server's log, or the daemon's
    Logs(logs::Logs),
    /// Show who called what, from the audit log
    #[command(after_help = AUDIT_EXAMPLES)]
    Audit(audit::Audit),
    /// Show whether the daemon is running, without starting it
    Status,
    /// Apply the settings and the callers, without stopping a server or a call
    Reload,
    /// Stop every server and the daemon
    Shutdown(shutdown::Shutdown),
    /// Check the setup, and try to start each server
    Doctor {
        /// Check only this server
        #[arg(add = completions::servers())]
        name: Option<String>,
    },
    /// Show how servers have changed their tools and instructions since those were approved
    Review(review::Review),
    /// Accept the changes that review showed
    Approve(review::Approve),
    /// Move a host's servers here, and give the host one entry that reaches them all
    #[command(after_help = CONNECT_EXAMPLES)]
    Connect(connect::Connect),
    /// Put a host's servers back, and remove the entry that connect added
    Disconnect(connect::Disconnect),
    /// Add the servers of your other MCP clients
    #[command(
        after_help = "Examples:\n  mcp-on-demand import --dry-run\n  mcp-on-demand import --from cursor,codex"
    )]
    Import(import::Import),
    /// Add a server to the config
    #[command(after_help = ADD_EXAMPLES)]
    Add(add::Add),
    /// Let a sandboxed server read or write a path, or connect to a host
    #[command(after_help = ALLOW_EXAMPLES)]
    Allow(sandbox::Allow),
    /// Install a server from npm or PyPI, pinned and in a sandbox
    #[command(after_help = INSTALL_EXAMPLES)]
    Install(install::Install),
    /// Install the newest version of a server, show what changed, and switch to it
    Update(update::Update),
    /// Go back to an installed server's previous version
    Rollback(update::Rollback),
    /// Remove a server from the config
    Remove {
        /// The server's name
        #[arg(add = completions::servers())]
        name: String,
    },
    /// Allow the servers that this project defines, as in .mcp.json, to run
    Trust(trust::Trust),
    /// Set, list or remove your own secrets, which a server's entry names as ${secret:NAME}
    #[command(subcommand)]
    Secret(secret::Secret),
    /// Log in to a remote server
    Login(login::Login),
    /// Delete a remote server's login
    Logout {
        /// The server's name
        #[arg(add = completions::servers())]
        name: String,
    },
    /// Print the script that completes commands, servers and tools
    #[command(after_help = "Example:\n  source <(mcp-on-demand completions bash)")]
    Completions {
        /// bash, zsh, fish, elvish or powershell
        shell: String,
    },
    /// Serve MCP on stdio: a gateway to all servers, or one server passed through
    Mcp(mcp::Mcp),
    /// Open the status page
    Ui,
    /// Show who the daemon takes you for, and what you may use
    Whoami,
    /// Create, list or revoke the tokens of other callers
    #[command(subcommand)]
    Token(token::Token),
    /// Run the daemon as a service of your user
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Run the daemon in the foreground
    Manager(manager::Manager),
    /// Create the state folder and an example config, and offer to import
    Setup,
}

// Models and hosts run these commands all the time. A parser of only these starts sooner, and leaves a smaller heap.
#[derive(Subcommand)]
#[command(defer = true)]
enum FrequentCommand {
    Call(Box<call::Call>),
    Mcp(mcp::Mcp),
}

/// Returns `None` for any other command, for a request for help and for a mistake, all of which need the whole parser.
fn parse_frequent_command() -> Option<Cli<Command>> {
    std::env::args_os().nth(1).filter(|name| name.to_str().is_some_and(FrequentCommand::has_subcommand))?;
    let Cli { command, json, text, instance } = Cli::try_parse().ok()?;
    let command = match command? {
        FrequentCommand::Call(call) => Command::Call(*call),
        FrequentCommand::Mcp(mcp) => Command::Mcp(mcp),
    };
    Some(Cli { command: Some(command), json, text, instance })
}

pub fn run() -> ExitCode {
    completions::complete_if_asked(Cli::<Command>::command);
    let cli = match parse_frequent_command().map_or_else(Cli::try_parse, Ok) {
        Ok(cli) => cli,
        Err(usage) => return output::usage(&usage),
    };
    let format = cli.json.then_some(Format::Json).or(cli.text.then_some(Format::Text));
    let Some(command) = cli.command else {
        let _ = Cli::<Command>::command().print_help();
        return ExitCode::SUCCESS;
    };
    if matches!(command, Command::Mcp(_) | Command::Manager(_)) {
        upgrade::switch_to_installed_version();
    }
    // A dry run of `connect` must change nothing, so that command updates the copy by itself.
    if !matches!(command, Command::Connect(_)) {
        let _ = update_copy();
    }
    run_command(command, format, cli.instance).unwrap_or_else(|error| {
        if format == Some(Format::Json) {
            let _ = output::json(&error.reply());
        }
        output::error(&error.message);
        ExitCode::from(error.exit_status())
    })
}

fn run_command(
    command: Command,
    format: Option<Format>,
    instance: Option<String>,
) -> Result<ExitCode, Error> {
    let console = || Console::open(format, instance.clone());
    match command {
        Command::Call(call) => call.run(&console()?),
        Command::Batch(batch) => batch.run(&console()?),
        Command::Run(run) => run.run(&console()?),
        Command::Job(job) => job.run(&console()?),
        Command::Mcp(mcp) => mcp.run(console()?),
        Command::Whoami => console()?.run(Action::Whoami, Format::Text),
        Command::Token(token) => token.run(&console()?),
        Command::Service(service) => service.run(&console()?.require_own_daemon("service")?),
        Command::Ui => ui::run(&console()?),
        Command::Search(search) => search.run(&console()?),
        Command::Index(index) => index.run(&console()?),
        Command::Servers => console()?.run(Action::Servers, Format::Text),
        Command::Tools { name } => console()?.run(Action::Tools { server: name }, Format::Text),
        Command::Describe(describe) => describe.run(&console()?),
        Command::Result(excerpt) => excerpt.run(&console()?),
        Command::Resources(listing) => listing.run(&console()?, Action::Resources),
        Command::Read(read) => read.run(&console()?),
        Command::Prompts(listing) => listing.run(&console()?, Action::Prompts),
        Command::Prompt(prompt) => prompt.run(&console()?),
        Command::Secret(secret) => secret.run(&console()?),
        Command::Login(login) => login.run(&console()?),
        Command::Logout { name } => console()?.run(Action::Logout { server: name }, Format::Text),
        Command::Skill(skill) => skill.run(&console()?),
        Command::Start(start) => start.run(&console()?),
        Command::Stop(session) => session.stop(&console()?),
        Command::Restart(session) => session.restart(&console()?),
        Command::List => console()?.run(Action::List, Format::Json),
        Command::Logs(logs) => logs.run(&console()?),
        Command::Audit(audit) => audit.run(&console()?),
        Command::Status => status::run(&console()?),
        Command::Reload => reload::run(&console()?),
        Command::Shutdown(shutdown) => shutdown.run(&console()?),
        Command::Manager(manager) => manager.run(format),
        Command::Doctor { name } => doctor::run(&console()?, name),
        Command::Review(review) => review.run(&console()?),
        Command::Approve(approve) => approve.run(&console()?),
        Command::Connect(connect) => connect.run(&console()?.require_own_daemon("connect")?),
        Command::Disconnect(disconnect) => disconnect.run(&console()?),
        Command::Import(import) => import.run(&console()?.require_own_daemon("import")?),
        Command::Add(add) => add.run(&console()?.require_own_daemon("add")?),
        Command::Allow(allow) => allow.run(&console()?.require_own_daemon("allow")?),
        Command::Install(install) => install.run(&console()?.require_own_daemon("install")?),
        Command::Update(update) => update.run(&console()?.require_own_daemon("update")?),
        Command::Rollback(rollback) => rollback.run(&console()?.require_own_daemon("rollback")?),
        Command::Remove { name } => remove::run(&console()?.require_own_daemon("remove")?, &name),
        Command::Trust(trust) => trust.run(&console()?.require_own_daemon("trust")?),
        Command::Completions { shell } => completions::script(&shell),
        Command::Setup => setup::run(&console()?),
    }
}
