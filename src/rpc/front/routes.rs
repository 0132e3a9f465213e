//! Answers one HTTP request: a probe, a file of the explorer, JSON-RPC, or a refusal that says why.

use std::{future::poll_fn, pin::Pin, time::Duration};

use http::{HeaderValue, Method, StatusCode, Version, header};
use hyper::body::{Body, Incoming};
use jsonrpsee::{
    core::BoxError,
    server::{HttpRequest, HttpResponse, http::content_type_is_json, ws::is_upgrade_request},
};
use tokio::time::timeout;
use tower::Service;

use super::{
    Front, access,
    link::{Link, Phase},
    response::{Refusal, page},
};
use crate::{api::MAX_REQUEST_BYTES, rpc::explorer};

const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A browser that offers subprotocols insists that one is chosen.
const PROTOCOL: &str = "quorate";
const MAX_DISCARDED_BYTES: usize = 16 * MAX_REQUEST_BYTES;

type Request = HttpRequest<Incoming>;

impl Front {
    pub(super) async fn respond<Rpc>(&self, request: Request, link: &Link, rpc: Rpc) -> HttpResponse
    where
        Rpc: Service<Request, Response = HttpResponse, Error = BoxError>,
    {
        link.enter(Phase::Body);
        let mut response = match self.route(&request, link) {
            Ok(None) => self.call(request, link, rpc).await,
            Ok(Some(page)) => Ok(page),
            Err(refusal) => {
                if !request.body().is_end_stream() {
                    tokio::spawn(discard(request.into_body(), self.request_timeout));
                }
                Err(refusal)
            }
        }
        .unwrap_or_else(Refusal::into_response);
        let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        link.enter(if is_upgraded {
            Phase::WebSocket
        } else {
            Phase::Idle
        });
        if link.admission.turned_away.is_some() {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// `None` is for JSON-RPC.
    fn route(&self, request: &Request, link: &Link) -> Result<Option<HttpResponse>, Refusal> {
        let (path, headers) = (request.uri().path(), request.headers());
        // The limits on a connection assume that it carries one request at a time.
        if request.version() > Version::HTTP_11 {
            return Err(Refusal::new(
                StatusCode::HTTP_VERSION_NOT_SUPPORTED,
                "use HTTP/1.1",
            ));
        }
        self.access.check_origin(headers)?;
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
        self.access.check_token(headers)?;
        match path {
            "/metrics" if is_read => {
                Ok(Some(page(StatusCode::OK, METRICS, (self.probes.metrics)())))
            }
            "/" => check_call(request).map(|()| None),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "there is nothing here: POST JSON-RPC to /, or GET /, /health, /ready or /metrics",
            )),
        }
    }

    async fn call<Rpc>(
        &self,
        mut request: Request,
        link: &Link,
        mut rpc: Rpc,
    ) -> Result<HttpResponse, Refusal>
    where
        Rpc: Service<Request, Response = HttpResponse, Error = BoxError>,
    {
        let is_upgrade = is_upgrade_request(&request);
        let wants_protocol = access::protocols(request.headers()).any(|name| name == PROTOCOL);
        if is_upgrade {
            request.extensions_mut().insert(link.outbox.clone());
        }
        let mut call = std::pin::pin!(rpc.call(request));
        let response = match timeout(self.request_timeout, &mut call).await {
            Ok(response) => response,
            Err(_) if link.phase() == Phase::Calling => call.await,
            Err(_) => {
                let seconds = self.request_timeout.as_secs();
                let cause = format!(
                    "the request's body took over {seconds} s (rpc.request_timeout_seconds)"
                );
                return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, cause));
            }
        };
        let mut response =
            response.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        if is_upgrade && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "that is no WebSocket handshake of version 13",
            ));
        }
        if wants_protocol {
            response.headers_mut().insert(
                header::SEC_WEBSOCKET_PROTOCOL,
                HeaderValue::from_static(PROTOCOL),
            );
        }
        Ok(response)
    }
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
    } else if !content_type_is_json(request) {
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
            && let Some(Ok(frame)) =
                poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
        {
            bytes += frame.data_ref().map_or(0, |data| data.len());
        }
    };
    let _ = timeout(limit, read).await;
}
