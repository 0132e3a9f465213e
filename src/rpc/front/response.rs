//! Makes HTTP responses: a page with its security headers, or a refusal that says why.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body_util::Full;
use jsonrpsee::types::error::{INVALID_REQUEST_CODE, OVERSIZED_REQUEST_CODE};
use serde_json::json;

use crate::{api::code, rpc::explorer};

pub(super) type Response = http::Response<Full<Bytes>>;

pub(super) fn page(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (
            header::CONTENT_SECURITY_POLICY,
            explorer::CONTENT_SECURITY_POLICY,
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Why a request was turned away before any method ran.
pub(super) struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    /// The body is a JSON-RPC error, so that a client needs one way to read failures.
    pub fn into_response(self) -> Response {
        let (code, hint) = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (code::BUSY, Some((header::RETRY_AFTER, "1")))
            }
            StatusCode::UNAUTHORIZED => (
                INVALID_REQUEST_CODE,
                Some((header::WWW_AUTHENTICATE, "Bearer")),
            ),
            StatusCode::METHOD_NOT_ALLOWED => (
                INVALID_REQUEST_CODE,
                Some((header::ALLOW, "GET, HEAD, POST")),
            ),
            StatusCode::PAYLOAD_TOO_LARGE => (OVERSIZED_REQUEST_CODE, None),
            _ => (INVALID_REQUEST_CODE, None),
        };
        let body = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": code, "message": self.message } });
        let mut response = page(self.status, "application/json", format!("{body}\n"));
        response
            .headers_mut()
            .extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
