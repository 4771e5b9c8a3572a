//! The frames of a link. Each WebSocket message is binary, and holds whole frames.
//!
//! A frame has a kind of one byte, a number of eight, the length of its payload in four, and then
//! the payload. Numbers are big-endian.

use bytes::{Buf, BufMut, BytesMut};

pub const HEADER: usize = 13;
/// The longest payload of any frame but [`Frame::Data`].
const MAX_TEXT: usize = 8 << 10;

/// Where a frame has a number and no other meaning is given, the number is that of its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Begins a stream and says what it is for. Its data may follow at once.
    Open(u64, &'a str),
    Data(u64, &'a [u8]),
    /// The sender has no more data, as with TCP's FIN.
    End(u64),
    /// The sender has passed on all data up to the `End`.
    Delivered(u64),
    /// Ends both directions at once, and says why.
    Reset(u64, &'a str),
    /// Allows this many more bytes of data.
    Credit(u64, u32),
    /// Asks for a `Pong` with the same number.
    Ping(u64),
    Pong(u64),
    /// A new token, in place of the one that the link was opened with.
    Token(&'a str),
    /// The sender is going to stop, so new streams should take another link.
    Drain,
    /// Ends the link, and says why.
    Close(&'a str),
}

/// What is wrong with a frame.
pub type Malformed = &'static str;

impl<'a> Frame<'a> {
    /// Takes one frame off the front of `message`.
    pub fn read(message: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (mut header, rest) = message
            .split_at_checked(HEADER)
            .ok_or("its header is cut off")?;
        let (kind, number, length) = (header.get_u8(), header.get_u64(), header.get_u32());
        let (mut payload, rest) = rest
            .split_at_checked(length as usize)
            .ok_or("its payload is cut off")?;
        *message = rest;
        let text = || match payload.len() {
            ..=MAX_TEXT => str::from_utf8(payload).map_err(|_| "its text is not UTF-8"),
            _ => Err("its text is over 8 KiB"),
        };
        Ok(match (kind, number, length) {
            (1, ..) => Self::Open(number, text()?),
            (2, ..) => Self::Data(number, payload),
            (3, _, 0) => Self::End(number),
            (4, _, 0) => Self::Delivered(number),
            (5, ..) => Self::Reset(number, text()?),
            (6, _, 4) => Self::Credit(number, payload.get_u32()),
            (7, _, 0) => Self::Ping(number),
            (8, _, 0) => Self::Pong(number),
            (9, 0, _) => Self::Token(text()?),
            (10, 0, 0) => Self::Drain,
            (11, 0, _) => Self::Close(text()?),
            _ => return Err("its kind is unknown, or does not fit its length"),
        })
    }

    /// Appends the frame to `message`. A text that is too long loses its end.
    pub fn write(self, message: &mut BytesMut) {
        let cut = |text: &'a str| &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)];
        let credit;
        let (kind, number, payload): (u8, u64, &[u8]) = match self {
            Self::Open(stream, request) => (1, stream, cut(request)),
            Self::Data(stream, bytes) => (2, stream, bytes),
            Self::End(stream) => (3, stream, &[]),
            Self::Delivered(stream) => (4, stream, &[]),
            Self::Reset(stream, reason) => (5, stream, cut(reason)),
            Self::Credit(stream, bytes) => {
                credit = bytes.to_be_bytes();
                (6, stream, &credit)
            }
            Self::Ping(number) => (7, number, &[]),
            Self::Pong(number) => (8, number, &[]),
            Self::Token(token) => (9, 0, cut(token)),
            Self::Drain => (10, 0, &[]),
            Self::Close(reason) => (11, 0, cut(reason)),
        };
        let start = message.len();
        message.put_u8(kind);
        message.put_u64(number);
        message.put_u32(0);
        message.put_slice(payload);
        set_length(&mut message[start..]);
    }
}

/// Makes a frame's header count all that follows it, so that data can be read into place.
pub fn set_length(frame: &mut [u8]) {
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[HEADER - 4..HEADER].copy_from_slice(&length.to_be_bytes());
}
