//! `quorate evidence`: lists and exports the proofs that validators have voted twice.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    chain::{Evidence, Phase},
    cli::common::{Connection, Output, output::merge},
    files,
};

/// List the validators caught voting twice, and export the proofs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate evidence
  quorate evidence --out proofs
  quorate verify proofs/node0-12-0-prepare.json --genesis genesis.json

Give --rpc for several nodes, since a culprit may hide what it holds against itself.")]
pub(crate) struct Args {
    /// Write each proof into this folder, as VALIDATOR-HEIGHT-VIEW-PHASE.json
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

fn phase(evidence: &Evidence) -> &'static str {
    match evidence.first.phase {
        Phase::Prepare => "prepare",
        Phase::Commit => "commit",
    }
}

pub(crate) fn describe(evidence: &Evidence) -> String {
    let Evidence {
        validator,
        first,
        second,
        ..
    } = evidence;
    format!(
        "{validator} voted to {} two blocks at height {} in view {}: {:.12} and {:.12}",
        phase(evidence),
        first.height,
        first.view,
        first.block,
        second.block
    )
}

pub(crate) async fn run(args: Args, out: &Output) -> Result<()> {
    let proofs = args.connection.connect(out).await?.evidence().await?;
    let (mut values, mut lines) = (Vec::new(), Vec::new());
    for proof in &proofs {
        let evidence @ Evidence {
            validator, first, ..
        } = &proof.evidence;
        lines.push(describe(evidence));
        let mut file = None;
        if let Some(folder) = &args.out {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make the folder {}", folder.display()))?;
            let path = folder.join(format!(
                "{validator}-{}-{}-{}.json",
                first.height,
                first.view,
                phase(evidence)
            ));
            files::write_json(&path, proof)?;
            lines.push(format!("  Wrote {}", path.display()));
            file = Some(path.to_string_lossy().into_owned());
        }
        values.push(merge(json!(evidence), json!({ "file": file })));
    }
    if proofs.is_empty() {
        lines.push("No node that answered holds evidence against any validator.".into());
    } else if args.out.is_none() {
        lines.push("To save the proofs, add --out DIR".into());
    }
    out.print(json!({ "evidence": values }), lines.join("\n"))
}
