//! Answers one HTTP request: a probe, a file of the explorer, JSON-RPC, or a refusal that says why.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use soketto::handshake::http::{Server as Handshake, is_upgrade_request};
use tokio::time::timeout;

use super::{
    Front,
    access::{self, Right},
    calls,
    charge::{Upload, UploadError},
    link::{Link, Phase},
    message::Unreadable,
    response::{Refusal, Response, page},
};
use crate::{api::MAX_REQUEST_BYTES, rpc::explorer};

const JSON: &str = "application/json; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A browser that offers subprotocols insists that one is chosen.
const PROTOCOL: &str = "quorate";
const MAX_DISCARDED_BYTES: usize = 16 * MAX_REQUEST_BYTES;

type Request = http::Request<Incoming>;

impl Front {
    pub(super) async fn respond(&self, mut request: Request, link: &Arc<Link>) -> Response {
        link.enter(Phase::Answering);
        let answer = match self.route(&request, link) {
            Ok(None) if is_upgrade_request(&request) => upgrade(&mut request, link),
            Ok(None) => self.call(request.body_mut(), link).await,
            Ok(Some(page)) => Ok(page),
            Err(refusal) => Err(refusal),
        };
        let mut response = answer.unwrap_or_else(|refusal| {
            if !request.body().is_end_stream() {
                tokio::spawn(discard(request.into_body(), self.request_timeout));
            }
            refusal.into_response()
        });
        link.enter(Phase::Idle);
        if link.admission.turned_away.is_some() {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// `None` is for JSON-RPC.
    fn route(&self, request: &Request, link: &Link) -> Result<Option<Response>, Refusal> {
        let (path, headers) = (request.uri().path(), request.headers());
        self.origins.check(headers)?;
        let is_read =
            matches!(*request.method(), Method::GET | Method::HEAD) && !is_upgrade_request(request);
        // A supervisor must not take a busy node for a dead one.
        match path {
            "/health" if is_read => return Ok(Some(page(StatusCode::OK, TEXT, "ok\n"))),
            "/ready" if is_read => {
                return Ok(Some(match (self.probes.ready)() {
                    Ok(()) => page(StatusCode::OK, TEXT, "ready\n"),
                    Err(cause) => page(StatusCode::SERVICE_UNAVAILABLE, TEXT, cause + "\n"),
                }));
            }
            _ => {}
        }
        if let Some(cause) = &link.admission.turned_away {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        link.admission
            .spend(1)
            .map_err(|cause| Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause))?;
        if is_read && let Some((content_type, body)) = explorer::file(path) {
            return Ok(Some(page(StatusCode::OK, content_type, body)));
        }
        link.pass.identify(headers)?;
        match path {
            "/metrics" if is_read => {
                let allowed = link.pass.check(Right::Metrics);
                allowed.map_err(|cause| Refusal::new(StatusCode::FORBIDDEN, cause))?;
                Ok(Some(page(StatusCode::OK, METRICS, (self.probes.metrics)())))
            }
            "/" => check_call(request).map(|()| None),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "there is nothing here: POST JSON-RPC to /, or GET /, /health, /ready or /metrics",
            )),
        }
    }

    async fn call(&self, body: &mut Incoming, link: &Arc<Link>) -> Result<Response, Refusal> {
        let Ok(upload) = timeout(self.request_timeout, receive(body, link)).await else {
            let seconds = self.request_timeout.as_secs();
            let cause =
                format!("the request's body took over {seconds} s (rpc.request_timeout_seconds)");
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, cause));
        };
        let mut request = match calls::Request::parse(upload?) {
            Ok(request) => request,
            Err(unreadable) => {
                let status = match unreadable {
                    Unreadable::NotJson => StatusCode::BAD_REQUEST,
                    Unreadable::Refused(_) => StatusCode::OK,
                };
                return Ok(page(status, JSON, unreadable.reply()));
            }
        };
        // It has paid for one call at the door.
        let reply = match request.admit(link, 1) {
            Ok(()) => request.run(&self.methods, link, None).await.0,
            Err(refusal) => request.refuse(&refusal),
        };
        Ok(match reply {
            // hyper drops the bytes, and so their charge, once it has written them.
            Some(reply) => page(StatusCode::OK, JSON, Bytes::from_owner(reply)),
            None => page(StatusCode::NO_CONTENT, JSON, ""),
        })
    }
}

async fn receive(body: &mut Incoming, link: &Link) -> Result<Upload, Refusal> {
    let mut upload = Upload::new(&link.admission);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("the body is broken: {error}"),
            )
        })?;
        let part = frame.into_data().unwrap_or_default();
        upload.push(&part).map_err(|error| match error {
            UploadError::TooLarge => Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            UploadError::Exhausted(_) => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error),
        })?;
    }
    Ok(upload)
}

fn upgrade(request: &mut Request, link: &Link) -> Result<Response, Refusal> {
    let mut response = Handshake::new().receive_request(request).map_err(|_| {
        let cause = "that is no WebSocket handshake of version 13";
        Refusal::new(StatusCode::BAD_REQUEST, cause)
    })?;
    if access::protocols(request.headers()).any(|name| name == PROTOCOL) {
        let protocol = HeaderValue::from_static(PROTOCOL);
        response
            .headers_mut()
            .insert(header::SEC_WEBSOCKET_PROTOCOL, protocol);
    }
    link.upgrade.get_or_init(|| hyper::upgrade::on(request));
    Ok(response.map(|()| Default::default()))
}

/// JSON is always UTF-8, so parameters such as `charset` change nothing.
fn is_json(request: &Request) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let content_type = content_type.and_then(|value| value.to_str().ok());
    let name = content_type.and_then(|text| text.split(';').next());
    let name = name.unwrap_or_default().trim().to_ascii_lowercase();
    name == "application/json" || name == "application/json-rpc"
}

fn check_call(request: &Request) -> Result<(), Refusal> {
    let bytes = request.body().size_hint().lower();
    if is_upgrade_request(request) {
        Ok(())
    } else if request.method() != Method::POST {
        Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "send JSON-RPC by POST or over a WebSocket",
        ))
    } else if !is_json(request) {
        Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the header 'Content-Type: application/json'",
        ))
    } else if bytes > MAX_REQUEST_BYTES as u64 {
        let cause =
            format!("the request has {bytes} bytes and the limit is {MAX_REQUEST_BYTES}: split it");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
    } else {
        Ok(())
    }
}

/// Closing on a client that is still sending would show it a broken pipe in place of the refusal.
async fn discard(mut body: Incoming, limit: Duration) {
    let mut bytes = 0;
    let read = async {
        while bytes < MAX_DISCARDED_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            bytes += frame.data_ref().map_or(0, |data| data.len());
        }
    };
    let _ = timeout(limit, read).await;
}
