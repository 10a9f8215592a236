//! The top of the command line. Each subcommand's options are in its own file.

use crate::{diff, klog, live, record, report, top, why};
use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind, parser::ValueSource,
};

const USAGE: &str = "\
sample [OPTIONS] [NAME]... [-- COMMAND...]
       sample SUBCOMMAND [OPTIONS]";

const EXAMPLES: &str = "\
With no target, it samples every process 100 times, 10 ms apart, and prints a report.

Examples:
  sample why nginx                   Why is it slow?
  sample -S                          What is every thread doing?
  sample -S -p 812                   Why does this process hang?
  sample -S -n 1000 --merge-threads postgres
  sample -o build.html -- make -j8   Where does this command's time go?
  sample record -o run.sample        Record until Ctrl-C, then:
  sample report run.sample -o run.svg
  sample klog /var/log/messages      Decode the stack traces in a kernel log

See sample(1) for the rest.";

/// Show what every thread is doing, and what it is waiting for.
#[derive(Debug, Parser)]
#[command(name = "sample", bin_name = "sample", version)]
#[command(override_usage = USAGE, after_help = EXAMPLES, subcommand_help_heading = "Subcommands")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Log more, such as the rate achieved and the timer's lateness
    #[arg(short, long, global = true, display_order = 900)]
    pub verbose: bool,

    /// Log everything, such as each file that is tried for symbols
    #[arg(short, long, global = true, display_order = 901)]
    pub debug: bool,

    /// Print a completion script for a shell
    #[arg(long, value_name = "SHELL", exclusive = true, display_order = 902)]
    pub completions: Option<clap_complete::Shell>,

    #[command(flatten)]
    pub live: live::Args,
}

impl Cli {
    /// Parses this process's arguments, or exits with help or with a complaint.
    pub fn from_command_line() -> Self {
        let mut parser = Self::command();
        let matches = parser.get_matches_mut();
        let is_given = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
        if let Some(name) = matches.subcommand_name()
            && parser.get_arguments().any(|arg| {
                let id = arg.get_id().as_str();
                !arg.is_global_set() && matches.ids().any(|it| it == id) && is_given(id)
            })
        {
            let message = format!(
                "options go after the subcommand `{name}`; for a process with that name, \
                 write --name {name}"
            );
            parser.error(ErrorKind::ArgumentConflict, message).exit();
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Say on one screen where the time goes, and whose fault the waiting is
    Why(why::Args),
    /// Watch the findings, threads and functions live
    Top(top::Args),
    /// Sample into a capture file or a store, to report on later or elsewhere
    Record(record::Args),
    /// Turn a capture file, or a time in a store, into a report
    Report(report::Args),
    /// Show what grew and what shrank between two recordings
    Diff(diff::Args),
    /// Find and decode the stack traces in a kernel log
    Klog(klog::Args),
    /// List the usual probes and this system's limits
    Probes,
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{collections::BTreeSet, fs, path::Path};

    /// Every flag of `command` and its subcommands, as mdoc spells it.
    fn flags(command: &clap::Command) -> BTreeSet<String> {
        let own = command.get_arguments().flat_map(|arg| {
            [arg.get_short().map(String::from), arg.get_long().map(|long| format!("-{long}"))]
        });
        own.flatten().chain(command.get_subcommands().flat_map(flags)).collect()
    }

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_manual_has_an_entry_for_every_flag_and_no_other() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../man/sample.1");
        let manual = fs::read_to_string(path).unwrap();
        let mut entries = BTreeSet::new();
        for line in manual.lines().filter(|line| line.starts_with(".It ")) {
            let words: Vec<&str> = line.split(' ').collect();
            let after_fl = words.windows(2).filter(|pair| pair[0] == "Fl" && pair[1] != "-");
            entries.extend(after_fl.map(|pair| pair[1].to_owned()));
        }
        let mut command = Cli::command();
        command.build();
        let flags = flags(&command);
        let differing: Vec<_> = flags.symmetric_difference(&entries).collect();
        assert!(differing.is_empty(), "man/sample.1 and --help differ in {differing:?}");
        for subcommand in command.get_subcommands() {
            assert!(manual.contains(&format!(".Cm {}\n", subcommand.get_name())));
        }
    }

    #[test]
    fn the_examples_in_the_help_parse() {
        let command = Cli::command();
        let helps =
            command.get_subcommands().chain([&command]).filter_map(|it| it.get_after_help());
        let helps: Vec<String> = helps.map(ToString::to_string).collect();
        let lines = helps.iter().flat_map(|help| help.lines());
        let examples: Vec<&str> = lines.filter(|line| line.starts_with("  sample ")).collect();
        assert!(examples.len() > 10);
        for example in examples {
            // A remark follows two spaces.
            let words = example.trim_start().split("  ").next().unwrap().split(' ');
            let words = words.take_while(|word| !["|", ">", "<"].contains(word));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
