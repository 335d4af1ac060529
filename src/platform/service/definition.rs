//! The file that each service manager reads.

use std::time::Duration;

/// What a service runs.
pub struct Definition<'a> {
    pub program: &'a str,
    pub env: &'a [(&'a str, String)],
    /// How long a clean stop may take.
    pub stop_time: Duration,
}

pub fn unit(Definition { program, env, stop_time }: &Definition) -> String {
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
    format!(
        "[Unit]\nDescription=mcp-on-demand\n\n[Service]\nType=notify\nExecStart={} manager\n{env}\
         Restart=on-failure\nRestartSec=2\nWatchdogSec=60\nTimeoutStopSec={}\n\
         # The daemon stops its servers itself, once their calls have finished.\nKillMode=mixed\n\
         # One server that runs out of memory must not take the others along.\nOOMPolicy=continue\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(program),
        stop_time.as_secs()
    )
}

pub fn plist(label: &str, Definition { program, env, stop_time }: &Definition) -> String {
    let env: String = env
        .iter()
        .map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", escaped(value)))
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
        escaped(program),
        stop_time.as_secs()
    )
}

/// A task gets the user's own variables, and can be given no others. conhost keeps its console from showing.
pub fn task(user: &str, Definition { program, .. }: &Definition) -> String {
    let (user, program) = (escaped(user), escaped(program));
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

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
