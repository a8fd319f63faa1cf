//! The least that a WebSocket server can do: frame each message once, and give each socket all
//! that is pending for it in one write. It has no auth, heartbeat, envelope or log.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::mem::take;

use anyhow::{Context, Result, bail, ensure};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::websocket::{Header, TEXT, write_masked, write_server_frame, write_some};

const LISTENER: Token = Token(usize::MAX);
const MAX_UNSENT_BYTES: usize = 16 << 20;

pub fn serve(mut listener: TcpListener) -> Result<()> {
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(1024);
    let mut buffer = vec![0; 256 << 10];
    let mut floor = Floor::default();
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            let Token(id) = event.token();
            if event.token() == LISTENER {
                floor.accept(&listener, &poll)?;
            } else if floor.serve(id, &mut buffer).is_err() {
                floor.remove(id);
            }
        }
        floor.deliver();
    }
}

#[derive(Default)]
struct Floor {
    clients: Slab<Client>,
    channel_ids: HashMap<String, usize>,
    channels: Vec<Channel>,
    /// The channels that have frames pending.
    pending: Vec<usize>,
}

#[derive(Default)]
struct Channel {
    members: Vec<usize>,
    frames: Vec<u8>,
}

struct Client {
    stream: TcpStream,
    is_upgraded: bool,
    channel: Option<usize>,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl Client {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let written = if self.unsent.is_empty() { write_some(&self.stream, bytes)? } else { 0 };
        self.unsent.extend_from_slice(&bytes[written..]);
        ensure!(self.unsent.len() <= MAX_UNSENT_BYTES, "too slow");
        Ok(())
    }
}

impl Floor {
    fn accept(&mut self, listener: &TcpListener, poll: &Poll) -> Result<()> {
        loop {
            let (mut stream, _) = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?,
            };
            stream.set_nodelay(true)?;
            let token = Token(self.clients.vacant_key());
            poll.registry().register(
                &mut stream,
                token,
                Interest::READABLE | Interest::WRITABLE,
            )?;
            let (unread, unsent) = Default::default();
            self.clients.insert(Client {
                stream,
                is_upgraded: false,
                channel: None,
                unread,
                unsent,
            });
        }
    }

    fn remove(&mut self, id: usize) {
        if let Some(channel) = self.clients.try_remove(id).and_then(|client| client.channel) {
            self.channels[channel].members.retain(|&member| member != id);
        }
    }

    fn serve(&mut self, id: usize, buffer: &mut [u8]) -> Result<()> {
        let client = self.clients.get_mut(id).context("gone")?;
        let (mut unread, unsent) = (take(&mut client.unread), take(&mut client.unsent));
        if !unsent.is_empty() {
            client.send(&unsent)?;
        }
        loop {
            let read = match client.stream.read(buffer) {
                Ok(0) => bail!("closed"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                read => read?,
            };
            unread.extend_from_slice(&buffer[..read]);
            if read < buffer.len() {
                break;
            }
        }
        if !client.is_upgraded {
            if !unread.ends_with(b"\r\n\r\n") {
                client.unread = unread;
                return Ok(());
            }
            client.is_upgraded = true;
            return client.send(upgrade_response(str::from_utf8(&unread)?)?.as_bytes());
        }

        let (mut rest, mut request) = (unread.as_slice(), Vec::new());
        while let Some((header, body)) = Header::parse(rest)
            && let Some((payload, after)) = body.split_at_checked(header.payload_bytes)
        {
            request.clear();
            write_masked(&mut request, header.mask.unwrap_or_default(), payload);
            self.obey(id, str::from_utf8(&request)?)?;
            rest = after;
        }
        self.clients[id].unread = rest.to_vec();
        Ok(())
    }

    fn obey(&mut self, id: usize, request: &str) -> Result<()> {
        if let Some(name) = request.strip_prefix("S ") {
            let channel = *self.channel_ids.entry(name.into()).or_insert_with(|| {
                self.channels.push(Channel::default());
                self.channels.len() - 1
            });
            ensure!(self.clients[id].channel.is_none(), "one channel a socket");
            self.clients[id].channel = Some(channel);
            self.channels[channel].members.push(id);
            let mut reply = Vec::new();
            write_server_frame(&mut reply, TEXT, b"subscribed");
            return self.clients[id].send(&reply);
        }
        let publish = request.strip_prefix("P ").and_then(|rest| rest.split_once(' '));
        let (name, payload) = publish.context("an unknown request")?;
        if let Some(&channel) = self.channel_ids.get(name) {
            let frames = &mut self.channels[channel].frames;
            if frames.is_empty() {
                self.pending.push(channel);
            }
            write_server_frame(frames, TEXT, payload.as_bytes());
        }
        Ok(())
    }

    fn deliver(&mut self) {
        for channel in self.pending.drain(..) {
            let Channel { members, frames } = &mut self.channels[channel];
            members.retain(|&id| {
                let is_sent = self.clients[id].send(frames).is_ok();
                if !is_sent {
                    self.clients.remove(id);
                }
                is_sent
            });
            frames.clear();
        }
    }
}

fn upgrade_response(request: &str) -> Result<String> {
    let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
    Ok(format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Accept: {}\r\n\r\n",
        derive_accept_key(key.context("no key")?.as_bytes())
    ))
}
