//! A node's URL, which may hold a password and is never shown with it.

use std::fmt;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url(String);

impl Url {
    pub fn new(text: &str) -> Self {
        Self(text.trim().into())
    }

    /// As it was given, for connecting.
    pub fn with_secrets(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Url {
    /// Goes by the last `@` and does not parse, since a URL that does not parse is shown too.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((start, host)) = self.0.rsplit_once('@') else {
            return f.write_str(&self.0);
        };
        match start.split_once("://") {
            Some((scheme, _)) if !scheme.contains(':') => write!(f, "{scheme}://***@{host}"),
            _ => write!(f, "***@{host}"),
        }
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn a_password_is_hidden_whatever_it_holds() {
        for (url, shown) in [
            ("http://node:7400/rpc", "http://node:7400/rpc"),
            ("https://al:secret@node", "https://***@node"),
            ("https://al:se@c/r#et@node", "https://***@node"),
            ("al:secret@node", "***@node"),
            ("al:sec://ret@node", "***@node"),
        ] {
            assert_eq!(Url::new(url).to_string(), shown);
        }
    }
}
