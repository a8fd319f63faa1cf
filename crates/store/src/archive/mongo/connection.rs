//! Runs the MongoDB driver safely: its futures must not be dropped, and it has no socket timeout.

use std::sync::Arc;
use std::time::Duration;

use mongodb::options::{
    ClientOptions, ConnectionString, ReadConcern, ReadPreference, Tls, TlsOptions, WriteConcern,
};
use mongodb::{Client, Database};
use tokio::sync::{OnceCell, Semaphore};

use crate::endpoint::Endpoint;
use crate::error::{Result, StoreError};

const SERVER: &str = "MongoDB";
const DEFAULT_DATABASE: &str = "fanwire";
/// Includes those that timed out and still wait on a frozen server.
const MAX_OPERATIONS: usize = 64;

pub(super) struct Connection {
    url: ConnectionString,
    /// Opened on first use, since a `mongodb+srv` URL needs DNS.
    database: OnceCell<Database>,
    operations: Arc<Semaphore>,
}

impl Connection {
    /// Callers' timeouts must exceed `selection_timeout`, or no error says why no server was found.
    pub fn new(endpoint: Endpoint, selection_timeout: Duration) -> Result<Arc<Self>> {
        let mut url =
            ConnectionString::parse(endpoint.url).map_err(|_| StoreError::BadUrl("mongodb.url"))?;
        url.server_selection_timeout.get_or_insert(selection_timeout);
        if let Some(ca_file) = endpoint.ca_file {
            // Naming an authority asks for TLS, whatever the URL says.
            let mut tls = match url.tls.take() {
                Some(Tls::Enabled(tls)) => tls,
                Some(Tls::Disabled) | None => TlsOptions::default(),
            };
            tls.ca_file_path = Some(ca_file.into());
            url.tls = Some(tls.into());
        }
        Ok(Arc::new(Self {
            url,
            database: OnceCell::new(),
            operations: Arc::new(Semaphore::new(MAX_OPERATIONS)),
        }))
    }

    pub fn database_name(&self) -> &str {
        self.url.default_database.as_deref().unwrap_or(DEFAULT_DATABASE)
    }

    /// Runs `operation` to its end in a task of its own, and waits at most `timeout` for it.
    pub async fn run<T, F>(
        self: &Arc<Self>,
        timeout: Duration,
        operation: impl FnOnce(Database) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let this = Arc::clone(self);
        let outcome = async {
            let permit = Arc::clone(&self.operations).acquire_owned().await;
            let task = tokio::spawn(async move {
                let _permit = permit;
                let database = this.database.get_or_try_init(|| this.open()).await?;
                operation(database.clone()).await
            });
            task.await.map_err(failure)?
        };
        let outcome = tokio::time::timeout(timeout, outcome).await;
        outcome.map_err(|_| failure(format!("no answer in {timeout:?}")))?
    }

    async fn open(&self) -> Result<Database> {
        let mut options = ClientOptions::parse(self.url.clone()).await?;
        // A checkpoint vouches for the data only if neither can be rolled back, and if a reader
        // finds both on the same server.
        options.write_concern = Some(WriteConcern::majority());
        options.read_concern = Some(ReadConcern::majority());
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.max_pool_size.get_or_insert(MAX_OPERATIONS as u32);
        options.app_name.get_or_insert_with(|| "fanwire".into());
        Ok(Client::with_options(options)?.database(self.database_name()))
    }
}

pub(super) fn failure(cause: impl ToString) -> StoreError {
    StoreError::unavailable(SERVER, cause)
}

impl From<mongodb::error::Error> for StoreError {
    fn from(error: mongodb::error::Error) -> Self {
        failure(error.kind)
    }
}
