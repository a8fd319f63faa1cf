//! One non-blocking client socket.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use memchr::memmem;
use mio::net::TcpStream;
use socket2::SockRef;

use super::Endpoint;
use super::checker::{Checker, Expected};
use super::payload::channel_name;
use crate::bench::websocket::{TEXT, write_client_frame, write_some};

pub struct Socket {
    pub stream: TcpStream,
    pub checker: Checker,
    upgrade: Option<Upgrade>,
    unsent: Vec<u8>,
}

struct Upgrade {
    response: Vec<u8>,
    /// To be sent once the response is whole.
    opening: Vec<String>,
}

impl Socket {
    pub fn connect(to: Endpoint, user: u64, channel: u64, expected: Expected) -> Result<Self> {
        let stream = TcpStream::connect(to.address)?;
        stream.set_nodelay(true)?;
        // Closing resets, so that no port is left in TIME_WAIT when the next crowd needs it.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ZmFud2lyZSBiZW5jaCBrZQ==\r\n\r\n",
            to.dialect.path(),
            to.address,
        );
        let opening = to.dialect.opening(&format!("u{user}"), &channel_name(channel))?;
        Ok(Self {
            stream,
            checker: Checker::new(to.dialect, expected),
            upgrade: Some(Upgrade { response: Vec::new(), opening }),
            unsent: request.into(),
        })
    }

    pub fn queue(&mut self, request: &str) {
        write_client_frame(&mut self.unsent, TEXT, request.as_bytes());
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            let written = write_some(&self.stream, &self.unsent)?;
            self.unsent.drain(..written);
        }
        Ok(())
    }

    /// Reads all that has arrived, and returns how many messages that was.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<u64> {
        let mut messages = 0;
        loop {
            let read = match self.stream.read(buffer) {
                Ok(0) => bail!("the server closed a socket"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(messages),
                read => read?,
            };
            messages += self.feed(&buffer[..read])?;
            if read < buffer.len() {
                return Ok(messages);
            }
        }
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<u64> {
        let Some(mut upgrade) = self.upgrade.take() else {
            return self.checker.feed(bytes, &mut self.unsent);
        };
        upgrade.response.extend_from_slice(bytes);
        let Some(end) = memmem::find(&upgrade.response, b"\r\n\r\n") else {
            self.upgrade = Some(upgrade);
            return Ok(0);
        };
        let (head, frames) = upgrade.response.split_at(end + 4);
        ensure!(head.starts_with(b"HTTP/1.1 101"), "no upgrade: {}", head.escape_ascii());
        upgrade.opening.iter().for_each(|request| self.queue(request));
        self.checker.feed(frames, &mut self.unsent)
    }
}
