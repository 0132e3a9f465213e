//! Says why a call did not get through HTTP or TLS, and what to do about it.

use std::{env, error::Error, fs::File, iter, path::Path};

use futures::{FutureExt, future::BoxFuture};
use hyper_util::client::legacy::Client;
use jsonrpsee::{
    core::http_helpers::{HttpError, read_body},
    http_client::{HttpBody, HttpRequest, HttpResponse, transport},
};
use serde_json::Value;
use tower::Service;

use super::{Problem, connector::Connector, error::quoted};

const MAX_REFUSAL_BYTES: u32 = 16 << 10;

/// An HTTP status other than success, with the node's reason if it gave one.
#[derive(Debug, thiserror::Error)]
#[error("HTTP status {status}")]
struct Refusal {
    status: u16,
    advice: Option<String>,
}

/// Takes the place of the JSON-RPC client's own HTTP, which knows no proxy and drops the body of a
/// refusal.
#[derive(Clone)]
pub(super) struct KeepRefusals(pub Client<Connector, HttpBody>);

impl Service<HttpRequest> for KeepRefusals {
    type Response = HttpResponse;
    type Error = transport::Error;
    type Future = BoxFuture<'static, Result<HttpResponse, transport::Error>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), transport::Error>> {
        std::task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: HttpRequest) -> Self::Future {
        let response = self.0.request(request);
        let checked = async move {
            let response = response
                .await
                .map_err(|error| HttpError::Stream(error.into()))?;
            if response.status().is_success() {
                return Ok(response.map(HttpBody::new));
            }
            let (head, body) = response.into_parts();
            let body = read_body(&head.headers, body, MAX_REFUSAL_BYTES).await;
            let refusal = Refusal {
                status: head.status.as_u16(),
                advice: body.ok().and_then(|(bytes, _)| message_in(&bytes)),
            };
            Err(HttpError::Stream(refusal.into()).into())
        };
        checked.boxed()
    }
}

fn message_in(body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    Some(quoted(body["error"]["message"].as_str()?))
}

pub(super) fn explain(error: &(dyn Error + 'static)) -> Problem {
    if let Some(transport::Error::Http(HttpError::Stream(inner))) = error.downcast_ref()
        && let Some(refusal) = inner.downcast_ref()
    {
        return explain_refusal(refusal);
    }
    if let Some(transport::Error::Http(HttpError::Malformed)) = error.downcast_ref() {
        let cause = "answered with something other than JSON; is that a node's RPC address?";
        return Problem::Unavailable(cause.into());
    }
    let root = iter::successors(Some(error), |&error| error.source()).last();
    let cause = quoted(&root.unwrap_or(error).to_string());
    Problem::Unavailable(format!("cannot be reached ({cause}): {}", advice(&cause)))
}

fn explain_refusal(Refusal { status, advice }: &Refusal) -> Problem {
    Problem::Unavailable(match (status, advice) {
        (429 | 503, Some(advice)) => return Problem::Busy(advice.clone()),
        (429 | 503, None) => return Problem::Busy(format!("HTTP status {status}")),
        (401, Some(advice)) => {
            format!("wants a bearer token, or another one (--token or QUORATE_TOKEN, or its token_file in a profile): {advice}")
        }
        (401, None) => "wants a bearer token, or another one (--token or QUORATE_TOKEN, or its token_file in a profile)".into(),
        (_, Some(advice)) => format!("refused with HTTP status {status}: {advice}"),
        (300..=399, None) => format!(
            "answered with a redirection (HTTP status {status}), which is not followed; give the \
             final URL, which may start with https://"
        ),
        (403 | 407, None) => format!(
            "is behind a proxy or firewall that refused the call (HTTP status {status}); ask its \
             operator to admit this machine"
        ),
        (502 | 504, None) => format!(
            "is behind a proxy that cannot reach it (HTTP status {status}); check that the node is \
             running, or ask another"
        ),
        (_, None) => format!(
            "answered with HTTP status {status}; is that a node's RPC address, and should it start \
             with https://?"
        ),
    })
}

/// Goes by the text, since the errors of TLS and HTTP arrive wrapped in opaque ones.
fn advice(cause: &str) -> String {
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if says(&["HTTPS_PROXY"]) {
        "check that variable, or name this host in NO_PROXY".into()
    } else if says(&["CaUsedAsEndEntity"]) {
        "the node's own certificate is marked as an authority, as 'openssl req -x509' marks it; \
         its operator must make one with basicConstraints=CA:false"
            .into()
    } else if says(&["UnsupportedSignatureAlgorithm"]) {
        "its certificates must use P-256, P-384, Ed25519 or RSA".into()
    } else if says(&["received fatal alert"]) {
        "the node refused the handshake; check the client's certificate, and who has signed it"
            .into()
    } else if says(&["UnknownIssuer", "BadSignature", "No CA certificates"]) {
        authority_advice()
    } else if says(&["invalid peer certificate"]) {
        "check the name in the URL and this machine's clock, or ask the operator for a new \
         certificate"
            .into()
    } else if says(&["invalid HTTP version"]) {
        "that port does not speak plain HTTP; if it serves TLS, start the URL with https://".into()
    } else if says(&["corrupt message", "handshake eof"]) {
        "that port does not seem to serve TLS; if so, start the URL with http://".into()
    } else if says(&["connection closed", "reset by peer"]) {
        "check that the node is running, and whether its URL must start with https://".into()
    } else {
        "check the URL, and that the node is running".into()
    }
}

fn authority_advice() -> String {
    let Some(path) = env::var_os("SSL_CERT_FILE") else {
        return "for a private authority, set SSL_CERT_FILE to its certificate, or authority_file in a --profile".into();
    };
    let path = Path::new(&path);
    match File::open(path) {
        Err(error) => format!("SSL_CERT_FILE names {path:?}, which cannot be read: {error}"),
        Ok(_) => format!(
            "SSL_CERT_FILE names {path:?}, which must hold the certificate of the node's \
             authority, in PEM"
        ),
    }
}
