//! One PostgreSQL schema for each test.

use std::sync::{Arc, LazyLock};

use cuestream::sqlx::postgres::PgPoolOptions;
use cuestream::sqlx::{self, AssertSqlSafe, Connection as _, PgConnection, PgPool};
use fixture::{Postgres, Proxy};

pub type Database = sqlx::Postgres;

pub const SERIAL_KEY: &str = "BIGSERIAL PRIMARY KEY";
/// Whether the database aborts the transaction of a frozen instance.
pub const HAS_IDLE_TIMEOUT: bool = true;

static SHARED_SERVER: LazyLock<Arc<Postgres>> = LazyLock::new(|| Arc::new(Postgres::start()));

pub struct TestDatabase {
    pub server: Arc<Postgres>,
    /// The part of its URL after the port.
    path: String,
}

impl TestDatabase {
    /// A schema on the shared server, which is much cheaper than a database.
    pub async fn create() -> Self {
        let (server, schema) = (SHARED_SERVER.clone(), fixture::unique("test").replace('-', "_"));
        execute(&server.url("postgres"), format!("CREATE SCHEMA {schema}")).await;
        Self { server, path: format!("postgres?options[search_path]={schema}") }
    }

    /// A database on a server of its own, which the test may restart or back up.
    pub async fn create_isolated() -> Self {
        Self { server: Arc::new(Postgres::start()), path: "postgres".into() }
    }

    /// A copy of an isolated database, which must have no open connection.
    pub async fn back_up(&self) -> Self {
        execute(&self.server.url("template1"), "CREATE DATABASE backup TEMPLATE postgres".into())
            .await;
        Self { server: self.server.clone(), path: "backup".into() }
    }

    pub fn get_url(&self) -> String {
        self.server.url(&self.path)
    }

    pub fn start_proxy(&self) -> Option<Proxy> {
        Some(self.server.start_proxy(&self.path))
    }

    pub fn restart_server(&self) {
        self.server.restart();
    }
}

pub fn open_pool(url: &str) -> PgPool {
    PgPoolOptions::new().connect_lazy(url).unwrap()
}

async fn execute(url: &str, statement: String) {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
}
