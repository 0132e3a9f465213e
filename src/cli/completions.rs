//! `quorate completions`: prints a shell's completion script.

use anyhow::Result;
use clap_complete::Shell;
use serde_json::json;

use super::common::Output;

/// Print a completion script for your shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate completions bash > ~/.local/share/bash-completion/completions/quorate
  quorate completions fish > ~/.config/fish/completions/quorate.fish")]
pub(super) struct Args {
    /// The shell
    shell: Shell,
}

pub(super) fn run(args: Args, mut command: clap::Command, out: &Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "quorate", &mut script);
    let script = String::from_utf8(script)?;
    out.print(json!({ "script": script }), script.replace('\t', "    "))
}
