//! Answering a client's requests.

use fanwire_log::Record;
use fanwire_model::limits::{MAX_ID_BYTES, MAX_PAYLOAD_BYTES};
use fanwire_model::wire::{ErrorCode, Hello, Publish, Ref, Refusal, Reply, Request, Subscribe};

use super::Shard;
use super::connection::Stage;
use super::publishing::{Confirmation, Origin};
use crate::fanout::{ClientId, Opening, Pacing, Selection, Start};
use crate::token::Identity;

const MAX_LAST: usize = 1000;

impl Shard {
    pub(super) fn answer(&mut self, id: ClientId, text: &str) {
        let (mut reference, request) = Request::parse(text);
        if let Err(refusal) = request.and_then(|request| self.dispatch(id, &mut reference, request))
        {
            self.fanout.reply(id, &Reply::Error { reference, refusal });
        }
    }

    /// Whatever answers the request, now or later, takes `reference`.
    fn dispatch(
        &mut self,
        id: ClientId,
        reference: &mut Ref,
        request: Request,
    ) -> Result<(), Refusal> {
        let is_open = self.connections.get(id).is_some_and(|it| matches!(it.stage, Stage::Open(_)));
        match request {
            Request::Hello(_) if is_open => {
                Err(ErrorCode::BadRequest.because("`hello` is sent once"))
            }
            Request::Hello(hello) => {
                self.hello(id, reference.take(), hello);
                Ok(())
            }
            _ if !is_open => Err(ErrorCode::Unauthorized.because("send `hello` first")),
            Request::Subscribe(subscribe) => self.subscribe(id, reference, *subscribe),
            Request::Publish(publish) => self.publish(id, reference, publish),
            Request::Unsubscribe(unsubscribe) => {
                self.fanout.unsubscribe(id, unsubscribe.sub)?;
                self.fanout.reply(id, &Reply::Ok { reference: reference.take(), placement: None });
                Ok(())
            }
            Request::Credit(credit) => {
                self.fanout.credit(id, credit.sub, credit.n)?;
                if reference.is_some() {
                    self.fanout
                        .reply(id, &Reply::Ok { reference: reference.take(), placement: None });
                }
                Ok(())
            }
            Request::Pong => Ok(()),
        }
    }

    fn hello(&mut self, id: ClientId, reference: Ref, hello: Hello) {
        let token = hello.token.filter(|token| !token.is_empty());
        match token.map(|token| self.context.tokens.verify(&token)).transpose() {
            Ok(identity) => {
                let Some(connection) = self.connections.get(id) else { return };
                connection.stage = Stage::Open(identity.map(Box::new));
                self.schedule_beat(id);
                let heartbeat_ms = self.context.config.edge.heartbeat.as_millis() as u64;
                self.fanout.reply(id, &Reply::Welcome { reference, heartbeat_ms });
            }
            Err(error) => {
                self.fanout.reply(id, &Reply::Error { reference, refusal: error.refusal() });
                self.close(id, error.close_code());
            }
        }
    }

    fn subscribe(
        &mut self,
        id: ClientId,
        reference: &mut Ref,
        request: Subscribe,
    ) -> Result<(), Refusal> {
        let identity = self.connections.get(id).and_then(|connection| connection.identity());
        let claims = identity.map(Identity::parse_claims);
        let (app, address) = self.context.apps.for_subscribing(&request.to, claims.as_ref())?;
        let opening = match (request.snapshot.unwrap_or(false), request.last) {
            (false, None | Some(0)) => None,
            (false, Some(count @ ..=MAX_LAST)) => Some(Opening::Last(count)),
            (false, Some(_)) => {
                return Err(ErrorCode::BadRequest.because(format!("`last` is at most {MAX_LAST}")));
            }
            (true, None) => Some(Opening::Snapshot),
            (true, Some(_)) => {
                return Err(ErrorCode::BadRequest.because("ask for `snapshot` or `last`, not both"));
            }
        };
        // A client reconnects by sending the same request again, with its cursor added.
        let start =
            request.cursor.map(Start::Resume).or(opening.map(Start::With)).unwrap_or(Start::Now);
        let selection = Selection {
            app: app.id,
            pattern: address.pattern,
            filter: request.filter.map(Box::new),
            since_ms: identity.map_or(i64::MIN, |identity| identity.since_ms),
            mode: request.mode.unwrap_or_default(),
        };
        let pacing = Pacing { credit: request.credit, max_lag: request.max_lag };
        self.fanout.subscribe(id, reference.take(), selection, start, pacing);
        Ok(())
    }

    fn publish(
        &mut self,
        id: ClientId,
        reference: &mut Ref,
        mut request: Publish,
    ) -> Result<(), Refusal> {
        let Some(connection) = self.connections.get(id) else { return Ok(()) };
        let claims = connection.identity().map(Identity::keep_claims);
        let (app, channel) = self.context.apps.for_publishing(&request.to, claims)?;
        let Some(user) = claims.and_then(|claims| claims.user()) else {
            return Err(
                ErrorCode::Forbidden.because("to publish, a token must name its user in `sub`")
            );
        };
        let payload = request.take_payload()?;
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(ErrorCode::TooLarge
                .because(format!("a payload is at most {MAX_PAYLOAD_BYTES} bytes")));
        }
        if request.id.as_ref().is_some_and(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
            return Err(
                ErrorCode::BadRequest.because(format!("an `id` is 1 to {MAX_ID_BYTES} bytes"))
            );
        }
        self.publishing.check_room()?;
        app.count_publish(&user, self.now)?;

        let record = Record {
            key: Some(channel.into()),
            value: Some(payload),
            publisher: request.id.is_some().then(|| format!("user:{user}")),
            id: request.id.map(Into::into),
            user: Some(user),
            ..Record::default()
        };
        let origin = Origin { client: id, serial: connection.serial, reference: reference.take() };
        connection.unconfirmed_bytes += self.publishing.push(origin, app.id, record);
        Ok(())
    }

    pub(super) fn confirm(&mut self, confirmation: Confirmation) {
        self.publishing.release(&confirmation);
        let Confirmation { origin: Origin { client, serial, reference }, weight_bytes, result } =
            confirmation;
        let Some(connection) = self.connections.get(client).filter(|it| it.serial == serial) else {
            return;
        };
        connection.unconfirmed_bytes -= weight_bytes;
        if matches!(connection.stage, Stage::Open(_)) {
            let reply = match result {
                Ok(placement) => Reply::Ok { reference, placement: Some(placement) },
                Err(refusal) => Reply::Error { reference, refusal },
            };
            self.fanout.reply(client, &reply);
        }
        if connection.is_held {
            self.list_readable(client);
        }
    }
}
