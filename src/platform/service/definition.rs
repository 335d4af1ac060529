//! Generates the service definition file for each service manager.

use std::time::Duration;

/// What a service runs.
pub struct Definition<'a> {
    pub program: &'a str,
    pub env: &'a [(&'a str, String)],
    /// How long a graceful shutdown may take.
    pub stop_time: Duration,
}

pub fn systemd_unit(Definition { program, env, stop_time }: &Definition) -> String {
    let quoted = |word: &str| {
        format!(
            "\"{}\"",
            word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('\n', "\\n")
        )
    };
    let env: String = env
        .iter()
        .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
        .collect();
    let program = quoted(program);
    format!(
        "[Unit]\nDescription=mcp-on-demand\n\n[Service]\nType=notify\nExecStart={program} manager\n\
         ExecReload={program} reload\n{env}\
         Restart=on-failure\nRestartSec=2\nWatchdogSec=60\nTimeoutStopSec={}\n\
         # The daemon stops its servers itself, once their calls have finished.\nKillMode=mixed\n\
         # One server that runs out of memory must not take the others along.\nOOMPolicy=continue\n\n\
         [Install]\nWantedBy=default.target\n",
        stop_time.as_secs()
    )
}

pub fn launchd_plist(label: &str, Definition { program, env, stop_time }: &Definition) -> String {
    let env: String = env
        .iter()
        .map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", escape_xml(value)))
        .collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key><array><string>{}</string><string>manager</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{env}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{}</integer>
</dict>
</plist>
"#,
        escape_xml(program),
        stop_time.as_secs()
    )
}

/// Generates a Task Scheduler task. A task gets the user's environment variables, and cannot be given others.
/// Running the daemon through conhost hides its console window.
pub fn scheduled_task(user: &str, Definition { program, .. }: &Definition) -> String {
    let (user, program) = (escape_xml(user), escape_xml(program));
    format!(
        r#"<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals><Principal id="user"><UserId>{user}</UserId><LogonType>InteractiveToken</LogonType></Principal></Principals>
  <Settings>
    <MultipleInstancesPolicy>Parallel</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="user">
    <Exec><Command>conhost.exe</Command><Arguments>--headless "{program}" manager</Arguments></Exec>
  </Actions>
</Task>
"#
    )
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
