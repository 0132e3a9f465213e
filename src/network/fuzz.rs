//! Frames, for the fuzzer.

use super::wire::{Frame, Payload};
use crate::{
    encoding::{decode, encode},
    replica::Message,
};

pub(crate) fn message(bytes: &[u8]) -> Option<Message> {
    let frame: Frame = decode(bytes).ok()?;
    assert_eq!(encode(&frame), bytes);
    match frame.payload {
        Payload::Message(message) => Some(message),
        _ => None,
    }
}

pub(crate) fn frame(message: Message) -> Vec<u8> {
    encode(&Frame {
        sequence: 0,
        payload: Payload::Message(message),
    })
}
