//! Batching: the questions that arrive while one request is under way go together in the next.
//!
//! So a lone question waits for nothing, and a thousand take a few requests.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use crate::{LogError, Result};

/// librdkafka's work on a request grows with the square of its topics.
const MAX_BATCH: usize = 128;
/// More kinds than this wait here, where no time runs and nothing abandoned is sent.
const MAX_REQUESTS: usize = 64;

/// Questions of one `Kind` can share a request, and wait for no other kind's.
pub struct Batcher<Kind, Question, Answer> {
    /// A kind is here for as long as a task works through its questions.
    waiting: Arc<Mutex<HashMap<Kind, Waiting<Question, Answer>>>>,
    requests: Arc<Semaphore>,
}

type Waiting<Question, Answer> = VecDeque<(Question, Reply<Answer>)>;
type Reply<Answer> = oneshot::Sender<Result<Answer>>;

impl<K, Q, A> Default for Batcher<K, Q, A> {
    fn default() -> Self {
        Self { waiting: Arc::default(), requests: Semaphore::new(MAX_REQUESTS).into() }
    }
}

impl<K, Q, A> Batcher<K, Q, A>
where
    K: Clone + Eq + Hash + Send + 'static,
    Q: Send + 'static,
    A: Send + 'static,
{
    /// `request` answers each of its questions, in order. It runs to its end though every caller
    /// give up, so no request overtakes an earlier one of its kind.
    pub async fn ask<F>(
        &self,
        kind: K,
        question: Q,
        request: impl Fn(Vec<Q>) -> F + Send + 'static,
    ) -> Result<A>
    where
        F: Future<Output = Result<Vec<Result<A>>>> + Send,
    {
        let (reply, answer) = oneshot::channel();
        match self.waiting.lock().entry(kind) {
            Entry::Occupied(mut waiting) => waiting.get_mut().push_back((question, reply)),
            Entry::Vacant(vacant) => {
                let (batcher, kind) = (
                    Self { waiting: self.waiting.clone(), requests: self.requests.clone() },
                    vacant.key().clone(),
                );
                vacant.insert([(question, reply)].into());
                tokio::spawn(async move {
                    while let Ok(_turn) = batcher.requests.acquire().await
                        && let Some((questions, replies)) = batcher.next_batch(&kind)
                    {
                        let answers = request(questions).await;
                        let failed = |error| {
                            Vec::from_iter(replies.iter().map(|_| Err(LogError::clone(&error))))
                        };
                        let answers = answers.unwrap_or_else(failed);
                        for (reply, answer) in replies.into_iter().zip(answers) {
                            let _nobody_is_waiting = reply.send(answer);
                        }
                    }
                });
            }
        }
        answer.await.map_err(LogError::unavailable)?
    }

    fn next_batch(&self, kind: &K) -> Option<(Vec<Q>, Vec<Reply<A>>)> {
        let mut all = self.waiting.lock();
        let waiting = all.get_mut(kind)?;
        waiting.retain(|(_, reply)| !reply.is_closed());
        if waiting.is_empty() {
            all.remove(kind);
            return None;
        }
        Some(waiting.drain(..waiting.len().min(MAX_BATCH)).unzip())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::try_join_all;

    use super::*;

    #[tokio::test]
    async fn questions_of_a_kind_share_requests_and_each_gets_its_own_answer() {
        let batcher = Batcher::default();
        let request = |batch: Vec<usize>| async move {
            Ok(batch.iter().map(|&question| Ok((question, batch.len()))).collect())
        };
        let asking = (0..10).map(|question| batcher.ask(question < 7, question, request));
        let expected = (0..10).map(|question| (question, if question < 7 { 7 } else { 3 }));
        assert_eq!(try_join_all(asking).await, Ok(expected.collect()));
    }
}
