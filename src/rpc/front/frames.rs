//! WebSocket frames in and out. soketto's own reader would allocate whatever length a frame
//! announces, before any budget is asked, so only its codec is used.

use std::{io, mem, sync::Arc, time::Duration};

use soketto::{
    Parsing,
    base::{Codec, Header, OpCode},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    sync::mpsc::UnboundedReceiver,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{
    charge::{Upload, UploadError},
    clients::Admission,
    outbox::{Frame, Unsent},
};

const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A multiple of the mask's four bytes, so that each part is unmasked alike.
const PART_BYTES: usize = 16 << 10;

pub(super) enum Received {
    /// One that was refused has been read to its end and dropped, so the next can follow.
    Message(Result<Upload, UploadError>),
    Control(OpCode, Vec<u8>),
    /// More of its message is to come.
    Fragment,
}

pub(super) struct Reader<R> {
    io: BufReader<R>,
    admission: Arc<Admission>,
    /// Control frames may come between the fragments of a message.
    unfinished: Option<Result<Upload, UploadError>>,
    part: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(io: R, admission: Arc<Admission>) -> Self {
        Self {
            io: BufReader::new(io),
            admission,
            unfinished: None,
            part: Vec::new(),
        }
    }

    pub fn is_within_a_message(&self) -> bool {
        self.unfinished.is_some()
    }

    pub async fn receive(&mut self) -> io::Result<Received> {
        let header = self.read_header().await?;
        if header.opcode().is_control() {
            // The codec allows these 125 bytes.
            self.read_part(&header, header.payload_len()).await?;
            return Ok(Received::Control(
                header.opcode(),
                mem::take(&mut self.part),
            ));
        }
        let mut message = match (header.opcode(), self.unfinished.take()) {
            (OpCode::Continue, Some(message)) => message,
            (OpCode::Text | OpCode::Binary, None) => Ok(Upload::new(&self.admission)),
            _ => return Err(io::Error::other("fragments out of order")),
        };
        for done in (0..header.payload_len()).step_by(PART_BYTES) {
            let bytes = PART_BYTES.min(header.payload_len() - done);
            self.read_part(&header, bytes).await?;
            message = message.and_then(|mut upload| upload.push(&self.part).map(|()| upload));
        }
        if header.is_fin() {
            return Ok(Received::Message(message));
        }
        self.unfinished = Some(message);
        Ok(Received::Fragment)
    }

    async fn read_header(&mut self) -> io::Result<Header> {
        let (mut bytes, mut count) = ([0; 14], 0);
        loop {
            let parsed = Codec::new().decode_header(&bytes[..count]);
            match parsed.map_err(io::Error::other)? {
                Parsing::Done { value, .. } => return Ok(value),
                Parsing::NeedMore(more) => {
                    count += self.io.read_exact(&mut bytes[count..count + more]).await?;
                }
            }
        }
    }

    async fn read_part(&mut self, header: &Header, bytes: usize) -> io::Result<()> {
        self.part.resize(bytes, 0);
        self.io.read_exact(&mut self.part).await?;
        Codec::apply_mask(header, &mut self.part);
        Ok(())
    }
}

/// Writes the queue's frames, and pings, until it has written a close frame.
pub(super) async fn write(
    io: impl AsyncWrite + Unpin,
    mut queue: UnboundedReceiver<Frame>,
    unsent: &Unsent,
) -> io::Result<()> {
    let mut io = BufWriter::new(io);
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = pings.tick() => write_frame(&mut io, OpCode::Ping, &[]).await?,
            Some(frame) = queue.recv() => {
                let (opcode, payload) = frame.parts();
                write_frame(&mut io, opcode, payload).await?;
                unsent.remove(&frame);
                if opcode == OpCode::Close {
                    return io.shutdown().await;
                }
            }
        }
        if queue.is_empty() {
            io.flush().await?;
        }
    }
}

async fn write_frame(
    io: &mut (impl AsyncWrite + Unpin),
    opcode: OpCode,
    payload: &[u8],
) -> io::Result<()> {
    let (mut codec, mut header) = (Codec::new(), Header::new(opcode));
    header.set_payload_len(payload.len());
    io.write_all(codec.encode_header(&header)).await?;
    io.write_all(payload).await
}
