//! What parent and child say to each other. The child answers each request, in order.
//!
//! | Request | Answer |
//! |-|-|
//! | a program | nothing |
//! | a source's input | id and partition key |
//! | apps' input | what each makes of that, encoded |
//!
//! Each frame is a header of fixed size, the lengths of its fields, and the fields.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{Failure, Input, StoredItem};

pub(crate) type Fields = [Option<Bytes>; 2];
pub(crate) type Answer = Result<Fields, Failure>;
pub(crate) type ProgramId = u64;

pub(crate) const READ_BYTES: usize = 256 << 10;

const ABSENT: u32 = u32::MAX;

pub(crate) enum Request {
    /// The program as JSON. The child forgets all others but those to `keep`.
    Define { id: ProgramId, json: Bytes, keep: Vec<ProgramId> },
    /// While `is_traced`, the child says all that it does at once, so a crash shows its cause.
    Evaluate { id: ProgramId, input: Input, is_traced: bool },
}

pub(crate) enum Reply {
    Answer(Answer),
    /// While traced: this app is next.
    Running(u32),
    /// The child's last words: these apps must leave before the message is tried again.
    Evicted(Vec<u32>),
    /// The same, through no fault of theirs: the answer is full without them.
    Deferred(Vec<u32>),
}

pub(crate) fn encode_reply(reply: &Reply, out: &mut Vec<u8>) {
    let numbers = |apps: &[u32]| Vec::from_iter(apps.iter().flat_map(|app| app.to_le_bytes()));
    let mut put = |kind, fields| {
        out.put_u8(kind);
        put::<2>(fields, out);
    };
    match reply {
        Reply::Answer(Ok([first, second])) => put(0, [first.as_deref(), second.as_deref()]),
        Reply::Answer(Err(failure)) => put(1, [Some(failure.reason.as_bytes()), None]),
        Reply::Running(app) => put(2, [Some(&app.to_le_bytes()), None]),
        Reply::Evicted(apps) => put(3, [Some(&numbers(apps)), None]),
        Reply::Deferred(apps) => put(4, [Some(&numbers(apps)), None]),
    }
}

/// Takes a reply off the front of `buffer`, if a whole one has arrived.
pub(crate) fn decode_reply(buffer: &mut BytesMut) -> Option<Reply> {
    let numbers =
        |apps: Bytes| apps.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    Some(match take(buffer)? {
        ([1], [Some(reason), _]) => {
            Reply::Answer(Err(Failure { reason: String::from_utf8_lossy(&reason).into() }))
        }
        ([2], [Some(mut app), _]) => Reply::Running(app.get_u32_le()),
        ([3], [Some(apps), _]) => Reply::Evicted(numbers(apps)),
        ([4], [Some(apps), _]) => Reply::Deferred(numbers(apps)),
        (_, fields) => Reply::Answer(Ok(fields)),
    })
}

pub(crate) fn encode_definition(id: ProgramId, json: &[u8], keep: &[ProgramId], out: &mut Vec<u8>) {
    let keep = Vec::from_iter(keep.iter().flat_map(|id| id.to_le_bytes()));
    put_header(DEFINE, id, 0, 0, out);
    put([Some(json), Some(&keep), None], out);
}

pub(crate) fn encode_input(id: ProgramId, input: &Input, is_traced: bool, out: &mut Vec<u8>) {
    let Input { payload, meta, timestamp_ms, item } = input;
    let kind = if is_traced { TRACE } else { EVALUATE };
    put_header(kind, id, *timestamp_ms, item.as_ref().map_or(0, |item| item.number), out);
    put([payload.as_deref(), meta.as_deref(), item.as_ref().map(|item| &*item.json)], out);
}

pub(crate) fn decode_request(buffer: &mut BytesMut) -> Option<Request> {
    let (header, [payload, meta, item]) = take::<21, 3>(buffer)?;
    let mut header = header.as_slice();
    let (kind, id) = (header.get_u8(), header.get_u64_le());
    let (timestamp_ms, number) = (header.get_i64_le(), header.get_u32_le());
    if kind == DEFINE {
        let keep = meta.unwrap_or_default();
        let keep = keep.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        return Some(Request::Define { id, json: payload.unwrap_or_default(), keep });
    }
    let item = item.map(|json| StoredItem { number, json });
    let input = Input { payload, meta, timestamp_ms, item };
    Some(Request::Evaluate { id, input, is_traced: kind == TRACE })
}

const DEFINE: u8 = 0;
const EVALUATE: u8 = 1;
const TRACE: u8 = 2;

fn put_header(kind: u8, id: ProgramId, timestamp_ms: i64, item_number: u32, out: &mut Vec<u8>) {
    out.put_u8(kind);
    out.put_u64_le(id);
    out.put_i64_le(timestamp_ms);
    out.put_u32_le(item_number);
}

fn put<const N: usize>(fields: [Option<&[u8]>; N], out: &mut Vec<u8>) {
    for field in fields {
        out.put_u32_le(field.map_or(ABSENT, |bytes| bytes.len() as u32));
    }
    fields.into_iter().flatten().for_each(|bytes| out.put_slice(bytes));
}

fn take<const HEADER: usize, const N: usize>(
    buffer: &mut BytesMut,
) -> Option<([u8; HEADER], [Option<Bytes>; N])> {
    let start = HEADER + N * size_of::<u32>();
    let (&header, mut lengths) = buffer.get(..start)?.split_first_chunk()?;
    let lengths = [(); N].map(|()| Some(lengths.get_u32_le()).filter(|&it| it != ABSENT));
    if buffer.len() < start + lengths.iter().flatten().map(|&it| it as usize).sum::<usize>() {
        return None;
    }
    buffer.advance(start);
    Some((header, lengths.map(|length| Some(buffer.split_to(length? as usize).freeze()))))
}
