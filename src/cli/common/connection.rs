//! The options with which every client command reaches a network.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{Exit, Output, profile::Profile};
use crate::{
    chain::Height,
    client::{self, Builder, Client, Url},
    files,
};

const DEFAULT_URL: &str = "http://127.0.0.1:7400";

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// A node's URL; repeat it, or separate several with commas, to fail over [default: the profile's,
    /// or http://127.0.0.1:7400]
    #[arg(long, global = true, env = "QUORATE_RPC", value_name = "URL")]
    #[arg(hide_env_values = true, value_delimiter = ',')]
    rpc: Vec<String>,
    /// A file that lists the nodes, each with the token or certificate that it alone is shown
    #[arg(long, global = true, env = "QUORATE_PROFILE", value_name = "FILE", value_parser = Profile::read)]
    profile: Option<Profile>,
    /// Verify every answer against this genesis file; without it the node is trusted
    #[arg(long, global = true, env = "QUORATE_GENESIS", value_name = "FILE")]
    genesis: Option<PathBuf>,
    /// The bearer token for every node that no profile lists; the variable keeps it out of the process list
    #[arg(long, global = true, env = "QUORATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// How long to wait for an outcome, or for a busy node
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
    /// Refuse state from before this block, such as the one that holds your last payment
    #[arg(long, global = true, value_name = "HEIGHT")]
    pub min_height: Option<Height>,
}

impl Connection {
    pub fn urls(&self) -> Vec<String> {
        match &self.profile {
            _ if !self.rpc.is_empty() => self.rpc.clone(),
            Some(profile) => profile.nodes.iter().map(|node| node.url.clone()).collect(),
            None => vec![DEFAULT_URL.into()],
        }
    }

    pub fn genesis(&self) -> Option<&Path> {
        let of_profile = self
            .profile
            .as_ref()
            .and_then(|profile| profile.genesis.as_deref());
        self.genesis.as_deref().or(of_profile)
    }

    /// The client's settings, for these of the nodes.
    pub fn builder(&self, urls: &[String]) -> Result<Builder> {
        let mut builder = Client::builder(urls)
            .timeout(Duration::from_secs(self.timeout))
            .min_height(self.min_height.unwrap_or_default());
        if let Some(token) = &self.token {
            builder = builder.token(token);
        }
        for node in self.profile.iter().flat_map(|profile| &profile.nodes) {
            builder = builder.credentials(&node.url, node.credentials()?);
        }
        if let Some(path) = self.genesis() {
            builder = builder.genesis(files::read_genesis(path)?);
        }
        Ok(builder)
    }

    /// A client that warns of each node that it passes over.
    pub async fn connect(&self, out: &Output) -> Result<Client> {
        // With one node, its fault is the command's error, and saying it twice would be noise.
        let urls = self.urls();
        let has_others = urls.len() > 1;
        if has_others && self.token.is_some() && self.profile.is_none() {
            out.note("warning: the token goes to every one of these nodes; with --profile each gets only its own");
        }
        let builder = self.builder(&urls)?.on_fault(move |fault| {
            if has_others {
                Output::new(false).note(format_args!("warning: {fault}"));
            }
        });
        let client = builder.connect().await.map_err(|error| match error {
            client::Error::Invalid(cause) => Exit::usage(cause),
            other => other.into(),
        })?;
        if self.genesis().is_none() {
            out.note("note: trusting the node; give --genesis FILE to verify what it says");
        }
        Ok(client)
    }

    /// Finds out, before anything is sent, whether a result may be written to this file.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let profile = self.profile.as_ref();
        if profile.is_some_and(|profile| files::is_same(path, &profile.path)) {
            return Err(Exit::usage(format_args!(
                "{} is the profile, which is never overwritten; choose another name",
                path.display()
            )));
        }
        check_output(path, self.genesis())
    }

    /// As [`Self::check_output`] for each option that is given, and no two files may be the same.
    pub fn check_outputs<'a>(
        &self,
        inputs: &[(&'a str, Option<&'a Path>)],
        outputs: &[(&'a str, Option<&'a Path>)],
    ) -> Result<()> {
        let given = |&(name, path): &(&'a str, Option<&'a Path>)| Some((name, path?));
        let mut taken = Vec::from_iter(inputs.iter().filter_map(given));
        for (flag, path) in outputs.iter().filter_map(given) {
            if let Some((what, _)) = taken.iter().find(|(_, other)| files::is_same(path, other)) {
                return Err(Exit::usage(format_args!(
                    "{flag} would overwrite {what}; give each its own file"
                )));
            }
            self.check_output(path)?;
            taken.push((flag, path));
        }
        Ok(())
    }

    /// What a suggested command needs in order to ask the same nodes.
    pub fn flags(&self) -> String {
        let urls: Vec<_> = self
            .rpc
            .iter()
            .map(|url| Url::new(url).to_string())
            .collect();
        let rpc = (!urls.is_empty() && urls != [DEFAULT_URL])
            .then(|| format!(" --rpc {}", urls.join(",")));
        let profile = self
            .profile
            .as_ref()
            .map(|profile| format!(" --profile {:?}", profile.path));
        let genesis = self
            .genesis
            .as_ref()
            .map(|path| format!(" --genesis {path:?}"));
        rpc.into_iter().chain(profile).chain(genesis).collect()
    }
}

/// A slip in an `--out` must not destroy the file that every proof is checked against.
pub(crate) fn check_output(path: &Path, genesis: Option<&Path>) -> Result<()> {
    if genesis.is_some_and(|genesis| files::is_same(path, genesis)) {
        return Err(Exit::usage(format_args!(
            "{} is the genesis file, which is never overwritten; choose another name",
            path.display()
        )));
    }
    Ok(files::check_writable(path)?)
}
