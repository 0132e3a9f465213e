//! Finds a passphrase or a PIN: in a variable, in the file that another names, or by asking.

use std::{
    env,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use crate::files;

#[derive(Clone, Copy)]
pub(super) struct Secret {
    name: &'static str,
    variable: &'static str,
}

pub(super) const PASSPHRASE: Secret = Secret {
    name: "passphrase",
    variable: "QUORATE_PASSPHRASE",
};
pub(super) const PIN: Secret = Secret {
    name: "PIN",
    variable: "QUORATE_PIN",
};

/// Its first line, as OpenSSL takes it.
pub(super) fn read_file(path: &Path) -> Result<String> {
    let text = files::read_text(path, files::SMALL)?;
    let line = text.lines().next().filter(|line| !line.is_empty());
    let empty = || format!("{}: its first line is empty", path.display());
    Ok(line.with_context(empty)?.into())
}

impl Secret {
    fn given(self) -> Result<Option<String>> {
        let Self { variable, .. } = self;
        let set = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        match (set(variable), set(&format!("{variable}_FILE"))) {
            (Some(_), Some(_)) => bail!("both {variable} and {variable}_FILE are set; unset one"),
            (Some(value), None) => {
                let text = value.into_string().ok();
                Ok(Some(
                    text.with_context(|| format!("{variable} is not UTF-8"))?,
                ))
            }
            (None, Some(path)) => read_file(path.as_ref())
                .map(Some)
                .with_context(|| format!("{variable}_FILE")),
            (None, None) => Ok(None),
        }
    }

    fn ask(self, which: &str, key: &str) -> Result<String> {
        let Self { name, variable } = self;
        ensure!(
            io::stdin().is_terminal(),
            "{key} needs a {name}: set {variable} or {variable}_FILE, or run this in a terminal"
        );
        let answer = rpassword::prompt_password(format!("{which} {name} for {key}: "));
        answer.with_context(|| format!("cannot ask for the {name}"))
    }

    pub fn of(self, key: &str) -> Result<String> {
        self.given()?.map_or_else(|| self.ask("The", key), Ok)
    }

    /// A typed one is asked for twice, since a slip would lose the key.
    pub fn for_new(self, key: &str) -> Result<String> {
        if let Some(given) = self.given()? {
            return Ok(given);
        }
        let typed = self.ask("A new", key)?;
        ensure!(!typed.is_empty(), "the {} is empty", self.name);
        ensure!(
            typed == self.ask("The same", key)?,
            "the two differ; nothing was written"
        );
        Ok(typed)
    }
}
