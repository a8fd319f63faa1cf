//! Cuts the bytes that a server sends into its protocol's records, copying only those that
//! straddle two reads or two frames.

use anyhow::Result;

use crate::bench::websocket::Header;

/// What ends a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    /// The end of a WebSocket message.
    Message,
    /// That, or a newline.
    MessageOrLine,
    /// A newline alone: frames are only a byte stream.
    Line,
}

pub enum Piece<'a> {
    Record(&'a [u8]),
    Control { opcode: u8, payload: &'a [u8] },
}

pub struct Records {
    boundary: Boundary,
    /// An unfinished header or control frame.
    head: Vec<u8>,
    /// What is still to come of the current data frame.
    frame_bytes_left: usize,
    frame_is_final: bool,
    unfinished: Vec<u8>,
}

impl Records {
    pub fn new(boundary: Boundary) -> Self {
        let (head, unfinished) = Default::default();
        Self { boundary, head, frame_bytes_left: 0, frame_is_final: false, unfinished }
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            if self.frame_bytes_left == 0 {
                let Some(header) = self.next_data_header(&mut bytes, &mut take)? else { break };
                (self.frame_bytes_left, self.frame_is_final) =
                    (header.payload_bytes, header.is_final);
            }
            let mut data;
            (data, bytes) = bytes.split_at(self.frame_bytes_left.min(bytes.len()));
            self.frame_bytes_left -= data.len();

            if self.boundary != Boundary::Message {
                while let Some(newline) = memchr::memchr(b'\n', data) {
                    self.finish(&data[..newline], &mut take)?;
                    data = &data[newline + 1..];
                }
            }
            if self.boundary != Boundary::Line && self.frame_bytes_left == 0 && self.frame_is_final
            {
                self.finish(data, &mut take)?;
            } else {
                self.unfinished.extend_from_slice(data);
            }
        }
        Ok(())
    }

    #[inline]
    fn next_data_header(
        &mut self,
        bytes: &mut &[u8],
        take: &mut impl FnMut(Piece<'_>) -> Result<()>,
    ) -> Result<Option<Header>> {
        if self.head.is_empty()
            && let Some((header, rest)) = Header::parse(bytes)
            && !header.is_control()
        {
            *bytes = rest;
            return Ok(Some(header));
        }
        while let Some(&byte) = bytes.split_off_first() {
            self.head.push(byte);
            let Some((header, payload)) = Header::parse(&self.head) else { continue };
            if !header.is_control() {
                self.head.clear();
                return Ok(Some(header));
            }
            if payload.len() == header.payload_bytes {
                take(Piece::Control { opcode: header.opcode, payload })?;
                self.head.clear();
            }
        }
        Ok(None)
    }

    #[inline]
    fn finish(&mut self, end: &[u8], take: &mut impl FnMut(Piece<'_>) -> Result<()>) -> Result<()> {
        if self.unfinished.is_empty() {
            return if end.is_empty() { Ok(()) } else { take(Piece::Record(end)) };
        }
        self.unfinished.extend_from_slice(end);
        take(Piece::Record(&self.unfinished))?;
        self.unfinished.clear();
        Ok(())
    }
}
