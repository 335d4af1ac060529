//! The help of the commands.

use crate::support::*;

/// Returns the name and the summary of each command that `help` lists, apart from clap's own `help`.
fn listed_commands(help: &str) -> Vec<(&str, &str)> {
    let rows =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    rows.map(|row| row.trim().split_once(' ').unwrap())
        .filter(|(name, _)| *name != "help")
        .map(|(name, summary)| (name, summary.trim()))
        .collect()
}

#[test]
fn the_help_of_each_command_begins_with_the_summary_that_its_parent_lists() {
    let fixture = Fixture::new();
    let help_of = |command: &[String], flag: &str| {
        let words: Vec<_> = command.iter().map(String::as_str).chain([flag]).collect();
        fixture.run(&words).ok().stdout
    };
    let mut parents = vec![Vec::new()];
    let mut checked = Vec::new();
    while let Some(parent) = parents.pop() {
        for (name, summary) in listed_commands(&help_of(&parent, "-h")) {
            let command = [parent.as_slice(), &[name.to_owned()]].concat();
            for flag in ["-h", "--help"] {
                assert_eq!(help_of(&command, flag).lines().next(), Some(summary), "{command:?} {flag}");
            }
            checked.push(command.join(" "));
            parents.push(command);
        }
    }
    for command in ["call", "setup", "job wait"] {
        assert!(checked.iter().any(|it| it == command), "{command} is not among {checked:?}");
    }
}
