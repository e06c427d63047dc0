//! One SQLite file for each test.

use cuestream::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use cuestream::sqlx::{self, SqlitePool};
use fixture::Proxy;
use tempfile::TempDir;

pub type Database = sqlx::Sqlite;

pub const SERIAL_KEY: &str = "INTEGER PRIMARY KEY";
/// Whether the database aborts the transaction of a frozen instance.
pub const HAS_IDLE_TIMEOUT: bool = false;

pub struct TestDatabase(TempDir);

impl TestDatabase {
    pub async fn create() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub async fn create_isolated() -> Self {
        Self::create().await
    }

    /// A copy of the whole database.
    pub async fn back_up(&self) -> Self {
        let (backup, pool) = (Self::create().await, open_pool(&self.get_url()));
        sqlx::query("VACUUM INTO $1").bind(backup.get_url()).execute(&pool).await.unwrap();
        backup
    }

    pub fn get_url(&self) -> String {
        self.0.path().join("test.db").display().to_string()
    }

    /// SQLite has no server.
    pub fn start_proxy(&self) -> Option<Proxy> {
        None
    }

    pub fn restart_server(&self) {
        unreachable!("SQLite has no server");
    }
}

pub fn build_options(path: &str) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Off)
}

pub fn open_pool(path: &str) -> SqlitePool {
    SqlitePool::connect_lazy_with(build_options(path))
}
