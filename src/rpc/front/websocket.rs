//! Serves one WebSocket: many calls at a time, and subscriptions.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jsonrpsee::types::{ErrorObjectOwned, error::reject_too_big_request};
use soketto::base::OpCode;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::{
    calls::{Request, busy},
    charge::{Charge, Reply, Upload, UploadError},
    frames::{self, Reader, Received},
    link::{Link, STALL_TIMEOUT},
    message::Id,
    outbox::{Frame, LOW_WATER_BYTES, MAX_UNSENT_BYTES, Outbox},
    service::Methods,
    subscriptions::Subscriptions,
};
use crate::api::MAX_REQUEST_BYTES;

pub(super) const MAX_MESSAGES_IN_FLIGHT: usize = 256;
/// How long the answer to a close frame may take to write.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE_PAST_THE_RATE: Duration = Duration::from_millis(1);

struct Session {
    methods: Arc<dyn Methods>,
    link: Arc<Link>,
    outbox: Outbox,
    subscriptions: Arc<Subscriptions>,
    in_flight: Arc<Semaphore>,
    /// They end with the connection.
    tasks: JoinSet<()>,
}

pub(super) async fn serve(
    io: impl AsyncRead + AsyncWrite,
    methods: Arc<dyn Methods>,
    link: Arc<Link>,
) {
    let (reading, writing) = tokio::io::split(io);
    let (outbox, queue) = Outbox::new(link.unsent.clone());
    let session = Session {
        methods,
        link: link.clone(),
        subscriptions: Subscriptions::new(link.clone(), outbox.clone()).into(),
        outbox,
        in_flight: Semaphore::new(MAX_MESSAGES_IN_FLIGHT).into(),
        tasks: JoinSet::new(),
    };
    tokio::select! {
        () = session.listen(Reader::new(reading, link.admission.clone())) => {}
        _ = frames::write(writing, queue, &link.unsent) => {}
    }
}

impl Session {
    async fn listen(mut self, mut reader: Reader<impl AsyncRead + Unpin>) {
        let mut deadline = Instant::now() + STALL_TIMEOUT;
        while let Ok(Ok(received)) = timeout_at(deadline, reader.receive()).await {
            while self.tasks.try_join_next().is_some() {}
            let is_message = matches!(received, Received::Message(_));
            let at_once = match received {
                Received::Message(upload) => self.on_message(upload).map(Frame::Text),
                Received::Control(OpCode::Ping, payload) => {
                    Some(Frame::Control(OpCode::Pong, payload))
                }
                Received::Control(OpCode::Close, payload) => {
                    self.outbox.push(Frame::Control(OpCode::Close, payload));
                    return sleep(CLOSING_TIMEOUT).await;
                }
                Received::Control(..) | Received::Fragment => None,
            };
            // What has started no call counts towards the rate too, and is slowed by not reading.
            let is_call = is_message && at_once.is_none();
            if !is_call && self.link.admission.spend(1).is_err() {
                sleep(PAUSE_PAST_THE_RATE).await;
            }
            // These may be outside the budget, so nothing more is read until they have left.
            if let Some(frame) = at_once {
                self.outbox.push(frame);
                self.link.unsent.fall_to(LOW_WATER_BYTES).await;
            }
            // Otherwise pings between its fragments would let a message hold memory for ever.
            if !reader.is_within_a_message() {
                deadline = Instant::now() + STALL_TIMEOUT;
            }
        }
    }

    /// Starts a message's calls, or returns its refusal.
    fn on_message(&mut self, upload: Result<Upload, UploadError>) -> Option<Reply> {
        let parsed = match upload {
            Ok(upload) => Request::parse(upload).map_err(|unreadable| unreadable.reply()),
            Err(UploadError::TooLarge) => {
                Err(Id::null().failure(&reject_too_big_request(MAX_REQUEST_BYTES as u32)))
            }
            Err(UploadError::Exhausted(cause)) => Err(Id::null().failure(&busy(cause))),
        };
        let mut request = match parsed {
            Ok(request) => request,
            Err(text) => return Some(Reply::new(text, Charge::new(&self.link.admission))),
        };
        let in_flight = match self.admit(&mut request) {
            Ok(permit) => permit,
            Err(refusal) => return request.refuse(&refusal),
        };
        let (methods, link) = (self.methods.clone(), self.link.clone());
        let (subscriptions, outbox) = (self.subscriptions.clone(), self.outbox.clone());
        self.tasks.spawn(async move {
            let (reply, started) = request.run(&methods, &link, Some(&subscriptions)).await;
            drop(in_flight);
            if let Some(reply) = reply {
                outbox.push(Frame::Text(reply));
            }
            join_all(started).await;
        });
        None
    }

    fn admit(&self, request: &mut Request) -> Result<OwnedSemaphorePermit, ErrorObjectOwned> {
        request.admit(&self.link, 0)?;
        if self.link.unsent.bytes() > MAX_UNSENT_BYTES {
            let most = MAX_UNSENT_BYTES >> 20;
            return Err(busy(format_args!(
                "over {most} MiB of replies wait on this connection: read them first"
            )));
        }
        self.in_flight.clone().try_acquire_owned().map_err(|_| {
            busy(format_args!(
                "this connection has {MAX_MESSAGES_IN_FLIGHT} messages in flight: wait for a reply"
            ))
        })
    }
}
