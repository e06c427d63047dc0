//! Both forms of a projection, and bare loops that run the same statements without Redis.

use cuestream::prelude::*;
use cuestream::sqlx::{self, Connection as _, PgConnection, SqliteConnection};

use crate::work::{LedgerEntry, UPSERT_BALANCE, get_env};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The default `batch_size` of a projection.
const TRANSACTION_LEN: u64 = 1000;
const SCHEMA: &str = "
    DROP TABLE IF EXISTS balances;
    DROP TABLE IF EXISTS progress;
    DROP TABLE IF EXISTS cuestream_checkpoints;
    CREATE TABLE balances (account TEXT PRIMARY KEY, cents BIGINT NOT NULL);
    CREATE TABLE progress (seq BIGINT NOT NULL);
    INSERT INTO progress VALUES (-1)";

async fn upsert_postgres_batch(
    connection: &mut PgConnection,
    entries: &[LedgerEntry],
) -> sqlx::Result<()> {
    let (accounts, cents): (Vec<_>, Vec<_>) =
        entries.iter().map(|entry| (entry.account.as_str(), entry.amount_cents)).unzip();
    let query = sqlx::query(
        "INSERT INTO balances
         SELECT account, sum(cents) FROM unnest($1::text[], $2::bigint[]) AS batch (account, cents)
         GROUP BY account
         ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents",
    );
    query.bind(accounts).bind(cents).execute(connection).await.map(drop)
}

async fn upsert_sqlite_batch(
    connection: &mut SqliteConnection,
    entries: &[LedgerEntry],
) -> sqlx::Result<()> {
    let rows: Vec<_> = entries.iter().map(|entry| (&entry.account, entry.amount_cents)).collect();
    let query = sqlx::query(
        "INSERT INTO balances SELECT value ->> 0, value ->> 1 FROM json_each($1) WHERE true
         ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents",
    );
    let rows = serde_json::to_string(&rows).expect("numbers and text are JSON");
    query.bind(rows).execute(connection).await.map(drop)
}

macro_rules! define_clients {
    ($module:ident, $database:ty, $connection:ty, $upsert_batch:ident, $setup:literal) => {
        mod $module {
            use super::*;

            pub async fn create_tables(url: &str) -> Result<()> {
                let mut connection = <$connection>::connect(url).await?;
                for statements in [SCHEMA, $setup] {
                    sqlx::raw_sql(statements).execute(&mut connection).await?;
                }
                Ok(connection.close().await?)
            }

            pub async fn sum_balances(url: &str) -> Result<i64> {
                let query = sqlx::query_scalar("SELECT CAST(sum(cents) AS BIGINT) FROM balances");
                Ok(query.fetch_one(&mut <$connection>::connect(url).await?).await?)
            }

            async fn upsert_entry(
                connection: &mut $connection,
                entry: &LedgerEntry,
            ) -> sqlx::Result<()> {
                let query =
                    sqlx::query(UPSERT_BALANCE).bind(&entry.account).bind(entry.amount_cents);
                query.execute(connection).await.map(drop)
            }

            pub async fn run_projection(url: &str, is_batch: bool) -> Result<()> {
                let stream = RedisStream::new("ledger").group("balances");
                let pool = sqlx::Pool::<$database>::connect(url).await?;
                let projection = if is_batch {
                    Subscription::batch_projection(
                        stream,
                        pool,
                        async |connection, batch: Batch<LedgerEntry>| {
                            $upsert_batch(connection, &batch).await
                        },
                    )
                } else {
                    Subscription::projection(
                        stream,
                        pool,
                        async |connection, entry: Delivery<LedgerEntry>| {
                            upsert_entry(connection, &entry).await
                        },
                    )
                };
                let app = App::new("bank", RedisBroker::standalone(get_env("REDIS_URL")));
                Ok(app.include(projection).start().await?.caught_up().await?)
            }

            pub async fn run_bare_loop(url: &str, is_batch: bool) -> Result<()> {
                let entry_count: u64 = get_env("ENTRIES").parse()?;
                let mut connection = <$connection>::connect(url).await?;
                for first in (0..entry_count).step_by(TRANSACTION_LEN as usize) {
                    let sequence = first..entry_count.min(first + TRANSACTION_LEN);
                    let entries: Vec<_> = sequence.map(LedgerEntry::from_sequence).collect();
                    let mut transaction = connection.begin().await?;
                    if is_batch {
                        $upsert_batch(&mut transaction, &entries).await?;
                    } else {
                        for entry in &entries {
                            upsert_entry(&mut transaction, entry).await?;
                        }
                    }
                    transaction.commit().await?;
                }
                Ok(())
            }
        }
    };
}

define_clients!(postgres, sqlx::Postgres, PgConnection, upsert_postgres_batch, "CHECKPOINT");
define_clients!(
    sqlite,
    sqlx::Sqlite,
    SqliteConnection,
    upsert_sqlite_batch,
    "PRAGMA journal_mode = WAL"
);

#[derive(Clone, Copy)]
pub enum DatabaseKind {
    Postgres,
    Sqlite,
}

macro_rules! dispatch {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            DatabaseKind::Postgres => postgres::$function($($argument),*).await,
            DatabaseKind::Sqlite => sqlite::$function($($argument),*).await,
        }
    };
}

impl DatabaseKind {
    pub fn from_url(url: &str) -> Self {
        if url.starts_with("postgres") { Self::Postgres } else { Self::Sqlite }
    }

    pub async fn create_tables(self, url: &str) -> Result<()> {
        dispatch!(self, create_tables(url))
    }

    pub async fn sum_balances(self, url: &str) -> Result<i64> {
        dispatch!(self, sum_balances(url))
    }

    /// Applies every entry, and then prints a line.
    pub async fn run_client(self, mode: &str, url: &str) -> Result<()> {
        match mode {
            "projection" => dispatch!(self, run_projection(url, false)),
            "batch-projection" => dispatch!(self, run_projection(url, true)),
            "bare-entries" => dispatch!(self, run_bare_loop(url, false)),
            "bare-batches" => dispatch!(self, run_bare_loop(url, true)),
            other => panic!("unknown mode {other}"),
        }?;
        println!("done");
        Ok(())
    }
}
