//! Keeps balances in SQLite, where each posting counts exactly once. It needs no server:
//! `cargo run --example projection --features sqlite`.

use cuestream::prelude::*;
use cuestream::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use cuestream::sqlx::{self, SqliteConnection, SqlitePool};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Posting {
    account: String,
    cents: i64,
}

async fn apply_posting(
    connection: &mut SqliteConnection,
    posting: Delivery<Posting>,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO balances VALUES ($1, $2)
         ON CONFLICT (account) DO UPDATE SET cents = cents + excluded.cents",
    )
    .bind(&posting.account)
    .bind(posting.cents)
    .execute(connection)
    .await?;
    Ok(())
}

async fn clear_balances(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM balances").execute(connection).await.map(drop)
}

async fn print_balances(label: &str, pool: &SqlitePool) -> sqlx::Result<()> {
    let query = sqlx::query_as::<_, (String, i64)>("SELECT * FROM balances ORDER BY account");
    println!("{label:16} {:?}", query.fetch_all(pool).await?);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let options = SqliteConnectOptions::new()
        .filename(directory.path().join("bank.db"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let pool = SqlitePool::connect_with(options).await?;
    sqlx::query("CREATE TABLE balances (account TEXT PRIMARY KEY, cents INTEGER NOT NULL)")
        .execute(&pool)
        .await?;

    let broker = RedisBroker::in_memory();
    for (account, cents) in [("acme", 1200), ("globex", 575), ("acme", -200)] {
        broker.publisher("ledger").publish(&Posting { account: account.into(), cents }).await?;
    }
    let start_app = || {
        let ledger = RedisStream::new("ledger").group("balances");
        let balances =
            Subscription::projection(ledger, pool.clone(), apply_posting).on_reset(clear_balances);
        App::new("bank", broker.clone()).include(balances).start()
    };

    let app = start_app().await?;
    app.caught_up().await?;
    print_balances("balances:", &pool).await?;
    app.shutdown().await?;

    let app = start_app().await?;
    app.caught_up().await?;
    print_balances("after a restart:", &pool).await?;

    sqlx::query("UPDATE balances SET cents = 0").execute(&pool).await?;
    print_balances("after a mistake:", &pool).await?;
    app.group("ledger", "balances")?.seeker().seek(RedisGroupPosition::beginning()).await?;
    app.caught_up().await?;
    print_balances("after a rebuild:", &pool).await?;
    Ok(app.shutdown().await?)
}
