//! Coalescing: callers who ask the same question at once, or soon after, share one request.

use tokio::time::Instant;

/// The last answer to a question, and when that was asked.
pub struct Coalesced<T, E>(tokio::sync::Mutex<Option<(Instant, Result<T, E>)>>);

impl<T, E> Default for Coalesced<T, E> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::new(None))
    }
}

impl<T: Clone, E: Clone> Coalesced<T, E> {
    /// An answer that was asked for after `since`. A failure is shared only with those who were
    /// already waiting when it was asked for.
    pub async fn get(
        &self,
        since: Instant,
        ask: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let arrived = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((asked, answer)) = &*last
            && (*asked > arrived || answer.is_ok() && *asked > since)
        {
            return answer.clone();
        }
        let asked = Instant::now();
        let answer = ask.await;
        *last = Some((asked, answer.clone()));
        answer
    }
}
