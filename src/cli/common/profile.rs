//! The file that lists a client's nodes, each with its own credentials and authority.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use crate::{
    client::Credentials,
    files::{self, FileError},
    keys,
};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    #[serde(rename = "format")]
    _format: u32,
    pub genesis: Option<PathBuf>,
    #[serde(rename = "node")]
    pub nodes: Vec<Node>,
    #[serde(skip)]
    pub path: PathBuf,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub url: String,
    token_file: Option<PathBuf>,
    authority_file: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Profile {
    /// Its relative paths start at its own folder.
    pub fn read(path: &str) -> Result<Self, FileError> {
        let path = Path::new(path);
        let text = files::read_text(path, files::SMALL)?;
        let mut profile: Self =
            files::parse_toml(&text).map_err(|cause| FileError::new(path, cause))?;
        profile.path = path.into();
        let of_nodes = profile.nodes.iter_mut().flat_map(|node| {
            [
                &mut node.token_file,
                &mut node.authority_file,
                &mut node.certificate_file,
                &mut node.key_file,
            ]
        });
        for file in of_nodes.chain([&mut profile.genesis]).flatten() {
            *file = path.parent().unwrap_or(path).join(&file);
        }
        Ok(profile)
    }
}

impl Node {
    pub fn credentials(&self) -> Result<Credentials> {
        let read = |path: &PathBuf| files::read_text(path, files::SMALL).context("in the profile");
        let mut credentials = Credentials::default();
        if let Some(path) = &self.token_file {
            credentials = credentials.token(read(path).map_err(|_| {
                // The name is not repeated, since it may be the token itself.
                anyhow!("in the profile, a token_file is not the name of a file that can be read")
            })?);
        }
        if let Some(path) = &self.authority_file {
            credentials = credentials.authority(read(path)?);
        }
        Ok(match (&self.certificate_file, &self.key_file) {
            (Some(chain), Some(key)) => credentials.certificate(read(chain)?, keys::read_pem(key)?),
            (None, None) => credentials,
            _ => bail!("in the profile, certificate_file and key_file go together"),
        })
    }
}
