//! A group's members, each with the topics that it has subscribed to.

use std::collections::HashSet;
use std::ptr::null;
use std::time::Duration;

use bytes::Buf;
use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode::{self, NoError, Partial};

use super::{Owned, c_string, slice, text};
use crate::group::Member;
use crate::kafka::settings::SHARING_SUFFIX;
use crate::{LogError, Result};

/// Empty until the client has joined its group.
pub fn member_id<C: ClientContext>(client: &Client<C>) -> String {
    // SAFETY: the client is live, and the string is null or the caller's to free.
    unsafe {
        let id = sys::rd_kafka_memberid(client.native_ptr());
        let copy = text(id).into_owned();
        sys::rd_kafka_mem_free(client.native_ptr(), id.cast());
        copy
    }
}

/// Blocks. Every broker is asked, and `timeout` is how long one that is silent holds up the answer.
pub fn members<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<Vec<Member>> {
    unsafe extern "C" fn destroy(list: *mut sys::rd_kafka_group_list) {
        // SAFETY: the list is the caller's to destroy.
        unsafe { sys::rd_kafka_group_list_destroy(list) }
    }
    let (name, timeout_ms) = (c_string(group)?, timeout.as_millis() as i32);
    let failure = |code| LogError::Unavailable(format!("Kafka: group {group}: {code}"));
    // SAFETY: all arguments are live. The list is null or the caller's to destroy, and owns all
    // that is read from it.
    unsafe {
        let mut list = null();
        let code =
            sys::rd_kafka_list_groups(client.native_ptr(), name.as_ptr(), &mut list, timeout_ms);
        let list = Owned::new(list.cast_mut(), destroy);
        let list = match (RDKafkaErrorCode::from(code), &list) {
            (NoError | Partial, Some(list)) => &*list.raw(),
            (code, _) => return Err(failure(code)),
        };
        let groups = slice(list.groups, list.group_cnt as usize).unwrap_or_default();
        let Some(found) = groups.iter().min_by_key(|it| RDKafkaErrorCode::from(it.err) != NoError)
        else {
            return Ok(Vec::new());
        };
        match (RDKafkaErrorCode::from(found.err), &*text(found.state)) {
            (NoError, "Stable" | "Empty" | "Dead") => {}
            (NoError, _) => return Err(failure(RDKafkaErrorCode::RebalanceInProgress)),
            (code, _) => return Err(failure(code)),
        }
        let member = |it: &sys::rd_kafka_group_member_info| {
            let metadata = slice(it.member_metadata.cast(), it.member_metadata_size as usize);
            let topics = metadata.and_then(subscribed_topics).unwrap_or_default();
            Member {
                id: text(it.member_id).into_owned(),
                topics,
                shares: text(it.client_id).ends_with(SHARING_SUFFIX),
            }
        };
        Ok(slice(found.members, found.member_cnt as usize)
            .unwrap_or_default()
            .iter()
            .map(member)
            .collect())
    }
}

/// Reads the start of Kafka's `ConsumerProtocolSubscription`, which is the same in every version.
fn subscribed_topics(mut metadata: &[u8]) -> Option<HashSet<String>> {
    let (_version, count) = (metadata.try_get_i16().ok()?, metadata.try_get_u32().ok()?);
    let topic = |_| {
        let length = metadata.try_get_u16().ok()?.into();
        Some(String::from_utf8_lossy(metadata.split_off(..length)?).into_owned())
    };
    (0..count).map(topic).collect()
}
