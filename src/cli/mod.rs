//! The command line: the list of commands, and the way from a command's result to an exit status.
//!
//! A command parses its arguments, calls the library and prints. The commands are grouped by who
//! runs them, and `common` holds what several groups need.

mod auditor;
mod common;
mod completions;
mod developer;
mod operator;
mod payer;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use auditor::{audit, block, evidence, movements, receipt, statement, verify, watch};
use common::{Exit, Output, block_on};
use developer::{bench, devnet, simulate};
use operator::{backup, genesis, gov, init, restore, run, status};
use payer::{account, burn, hold, key, mint, pay, queue, send_back, settle, transfer, tx};

const EPILOGUE: &str = "\
Start here:
  quorate devnet             run a test network, and print a payment to try
  quorate help transfer      a command's options and examples

Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 outcome unknown.";

/// A Byzantine-tolerant ledger for consortia, with payments that anyone can verify offline
#[derive(Parser)]
#[command(name = "quorate", version, after_help = EPILOGUE, max_term_width = 110)]
struct Cli {
    /// Print one JSON value on standard output, for an error too
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

// Each command's help is the doc comment of its `Args`.
#[derive(Subcommand)]
enum Command {
    Key(key::Args),
    Account(account::Args),
    Transfer(transfer::Args),
    Pay(pay::Args),
    Return(send_back::Args),
    Queue(queue::Args),
    Settle(settle::Args),
    Mint(mint::Args),
    Burn(burn::Args),
    Hold(hold::Args),
    Tx(tx::Args),
    Movements(movements::Args),
    Watch(watch::Args),
    Receipt(receipt::Args),
    Statement(statement::Args),
    Verify(verify::Args),
    Status(status::Args),
    Block(block::Args),
    Evidence(evidence::Args),
    Gov(gov::Args),
    Bench(bench::Args),
    Devnet(devnet::Args),
    Init(init::Args),
    Genesis(genesis::Args),
    Run(run::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Audit(audit::Args),
    Simulate(simulate::Args),
    Completions(completions::Args),
}

fn run(command: Command, out: &Output) -> Result<()> {
    match command {
        Command::Key(args) => key::run(args, out),
        Command::Account(args) => block_on(account::run(args, out)),
        Command::Transfer(args) => block_on(transfer::run(args, out)),
        Command::Pay(args) => block_on(pay::run(args, out)),
        Command::Return(args) => block_on(send_back::run(args, out)),
        Command::Watch(args) => block_on(watch::run(args, out)),
        Command::Queue(args) => block_on(queue::run(args, out)),
        Command::Settle(args) => block_on(settle::run(args, out)),
        Command::Mint(args) => block_on(mint::run(args, out)),
        Command::Burn(args) => block_on(burn::run(args, out)),
        Command::Hold(args) => block_on(hold::run(args, out)),
        Command::Tx(args) => block_on(tx::run(args, out)),
        Command::Movements(args) => block_on(movements::run(args, out)),
        Command::Receipt(args) => block_on(receipt::run(args, out)),
        Command::Statement(args) => block_on(statement::run(args, out)),
        Command::Verify(args) => verify::run(args, out),
        Command::Status(args) => block_on(status::run(args, out)),
        Command::Block(args) => block_on(block::run(args, out)),
        Command::Evidence(args) => block_on(evidence::run(args, out)),
        Command::Gov(args) => block_on(gov::run(args, out)),
        Command::Bench(args) => block_on(bench::run(args, out)),
        Command::Devnet(args) => devnet::run(args, out),
        Command::Init(args) => init::run(args, out),
        Command::Genesis(args) => genesis::run(args, out),
        Command::Run(args) => run::run(args, out),
        Command::Backup(args) => backup::run(args, out),
        Command::Restore(args) => restore::run(args, out),
        Command::Audit(args) => audit::run(args, out),
        Command::Simulate(args) => simulate::run(args, out),
        Command::Completions(args) => completions::run(args, Cli::command(), out),
    }
}

/// The whole of the `quorate` binary. Not part of the library's interface.
pub fn run_command_line() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli { json, command }) => {
            let out = Output::new(json);
            out.finish(run(command, &out))
        }
        Err(error) => {
            let _ = error.print();
            if !error.use_stderr() {
                return ExitCode::SUCCESS;
            }
            let json = std::env::args_os()
                .take_while(|arg| arg != "--")
                .any(|arg| arg == "--json");
            let text = error.to_string();
            let cause = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            Output::new(json).fail_silently(&Exit::usage(cause))
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_and_option_has_help() {
        fn check(command: &clap::Command) {
            assert!(command.get_about().is_some(), "{command} has no help");
            for arg in command.get_arguments() {
                assert!(
                    arg.get_help().is_some(),
                    "{} of {command} has no help",
                    arg.get_id()
                );
            }
            command.get_subcommands().for_each(check);
        }
        super::Cli::command().debug_assert();
        check(&super::Cli::command());
    }
}
