//! TLS on a shard's socket, from where the handshake left off.
//!
//! The shard reads the socket as it would a plain one, and all that arrives is decrypted at once,
//! so no request can wait unseen in the session. Writing encrypts only once the socket has taken
//! the last records, so a stalled client blocks its outbox as a plain one does.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use rustls::ServerConnection;
use socket2::Socket;

/// What a stalled client holds in encrypted form, which unlike its outbox is shared with no one.
const MAX_ENCRYPTED_BYTES: usize = 32 << 10;

pub struct Tls(ServerConnection);

impl Tls {
    pub fn new(mut session: ServerConnection) -> Box<Self> {
        session.set_buffer_limit(Some(MAX_ENCRYPTED_BYTES));
        Box::new(Self(session))
    }

    /// Gives `take` all that can be decrypted now that `records` have come, and says whether the
    /// peer has ended the session.
    pub fn decrypt(&mut self, mut records: &[u8], mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        loop {
            self.0.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.0.reader();
            loop {
                let taken = match reader.fill_buf() {
                    Ok([]) => return Ok(true),
                    Ok(plain) => {
                        take(plain);
                        plain.len()
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                };
                reader.consume(taken);
            }
            if records.is_empty() {
                return Ok(false);
            }
            self.0.read_tls(&mut records)?;
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.0.wants_write()
    }

    pub fn onto<'a>(&'a mut self, socket: &'a Socket) -> Encrypting<'a> {
        Encrypting { session: &mut self.0, socket }
    }

    /// A full socket goes without, since the WebSocket's own close frame has marked the end.
    pub fn end(&mut self, socket: &Socket) {
        self.0.send_close_notify();
        let _full_or_gone = self.onto(socket).flush();
    }
}

pub struct Encrypting<'a> {
    session: &'a mut ServerConnection,
    socket: &'a Socket,
}

impl Write for Encrypting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.session.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            if self.session.write_tls(&mut self.socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}
