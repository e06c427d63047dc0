//! ruststream-fred with a hand-written transaction for each entry. Its argument is a database URL.

use rivals::*;
use ruststream_fred::stream::prelude::*;
use sqlx::{Connection, PgConnection, SqliteConnection};
use tokio::sync::{Mutex, OnceCell};

/// Defines a handler on one connection of its own, which is faster than a pool.
macro_rules! define_handler {
    ($name:ident, $connection:ty) => {
        #[subscriber(RedisStream::new("ledger").group("balances"))]
        async fn $name(entry: &LedgerEntry) -> HandlerOutcome {
            static CONNECTION: OnceCell<Mutex<$connection>> = OnceCell::const_new();
            let apply = async {
                let connect = async || <$connection>::connect(&get_mode()).await.map(Mutex::new);
                let mut connection = CONNECTION.get_or_try_init(connect).await?.lock().await;
                let mut transaction = connection.begin().await?;
                let advance = sqlx::query("UPDATE progress SET seq = $1 WHERE seq < $1");
                let advance = advance.bind(entry.seq as i64).execute(&mut *transaction).await?;
                if advance.rows_affected() == 1 {
                    let upsert = sqlx::query(UPSERT_BALANCE).bind(&entry.account);
                    upsert.bind(entry.amount_cents).execute(&mut *transaction).await?;
                }
                transaction.commit().await
            };
            apply.await.expect("the database runs");
            record_entry(entry);
            HandlerOutcome::ack()
        }
    };
}

define_handler!(apply_to_postgres, PgConnection);
define_handler!(apply_to_sqlite, SqliteConnection);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = RedisBroker::standalone(get_env("REDIS_URL"));
    let app = RustStream::new(AppInfo::new("rival", "0")).with_broker(broker, |b| {
        if get_mode().starts_with("postgres") {
            drop(b.include(apply_to_postgres.pipeline()));
        } else {
            drop(b.include(apply_to_sqlite.pipeline()));
        }
    });
    Ok(app.run().await?)
}
