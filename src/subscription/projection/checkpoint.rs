//! The table `cuestream_checkpoints`, with one row for each stream, group and partition.

use std::marker::PhantomData;

use cuestream_actors::{EntryId, Fields, Token};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::database::{CheckpointRow, Dialect, Parameter};

/// The statement that creates the checkpoint table of projections, on PostgreSQL and on SQLite.
pub const CHECKPOINT_TABLE_DDL: &str = "\
CREATE TABLE IF NOT EXISTS cuestream_checkpoints (
    stream           TEXT   NOT NULL,
    group_name       TEXT   NOT NULL,
    partition_index  BIGINT NOT NULL,
    last_id          TEXT   NOT NULL DEFAULT '0-0',
    entry_count      BIGINT NOT NULL DEFAULT 0,
    entry_checksum   BIGINT NOT NULL DEFAULT 0,
    reset_generation BIGINT NOT NULL DEFAULT 0,
    group_token      TEXT   NOT NULL DEFAULT '',
    PRIMARY KEY (stream, group_name, partition_index)
)";

/// How much of one partition the database reflects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Checkpoint {
    /// The last entry that was applied, or zero.
    pub last_id: EntryId,
    /// How many entries the stream has had up to `last_id`.
    pub entry_count: u64,
    /// Of the entry at `last_id`. It tells this stream from another with the same ids.
    pub entry_checksum: u32,
    /// The latest seek to the beginning for which the tables were emptied.
    pub reset_generation: u64,
    /// The token of the consumer group, which changes when the group or its stream is recreated.
    pub group_token: Token,
}

pub(super) fn compute_checksum(fields: &Fields) -> u32 {
    crc32fast::hash(fields.packed())
}

impl TryFrom<CheckpointRow> for Checkpoint {
    type Error = sqlx::Error;

    fn try_from((id, count, checksum, generation, token): CheckpointRow) -> sqlx::Result<Self> {
        Ok(Self {
            last_id: id.parse().map_err(sqlx::Error::decode)?,
            entry_count: count.try_into().map_err(sqlx::Error::decode)?,
            entry_checksum: checksum.try_into().map_err(sqlx::Error::decode)?,
            reset_generation: generation.try_into().map_err(sqlx::Error::decode)?,
            group_token: Token(token),
        })
    }
}

/// The rows of one group, as seen from one of its partitions.
pub(super) struct CheckpointTable<DB> {
    pub stream: String,
    pub group_name: String,
    pub partition_index: u32,
    pub partition_count: u32,
    pub marker: PhantomData<fn(DB)>,
}

const COLUMNS: &str = "last_id, entry_count, entry_checksum, reset_generation, group_token";
const GROUP_ROWS: &str = "stream = $1 AND group_name = $2";

impl<DB: Dialect> CheckpointTable<DB> {
    /// Runs `statement` with the stream as `$1`, the group as `$2`, and then `parameters`.
    async fn run_statement<const N: usize>(
        &self,
        connection: &mut DB::Connection,
        statement: String,
        parameters: [Parameter; N],
    ) -> sqlx::Result<Vec<Checkpoint>> {
        let key = [&self.stream, &self.group_name].map(|text| Parameter::Text(text.clone()));
        let parameters = key.into_iter().chain(parameters).collect();
        let statement = AssertSqlSafe(statement).into_sql_str();
        let rows = DB::run_statement(connection, statement, parameters).await?;
        rows.into_iter().map(Checkpoint::try_from).collect()
    }

    /// This partition's row. `None` if it or the table does not exist.
    pub async fn read_row(
        &self,
        connection: &mut DB::Connection,
    ) -> sqlx::Result<Option<Checkpoint>> {
        self.select_row(connection, "").await
    }

    /// As [`read_row`](Self::read_row), once no other transaction can change the row.
    pub async fn lock_row(
        &self,
        connection: &mut DB::Connection,
    ) -> sqlx::Result<Option<Checkpoint>> {
        self.select_row(connection, DB::LOCKING_CLAUSE).await
    }

    async fn select_row(
        &self,
        connection: &mut DB::Connection,
        locking_clause: &str,
    ) -> sqlx::Result<Option<Checkpoint>> {
        let statement = format!(
            "SELECT {COLUMNS} FROM cuestream_checkpoints \
             WHERE {GROUP_ROWS} AND partition_index = $3 {locking_clause}"
        );
        match self.run_statement(connection, statement, [to_integer(self.partition_index)]).await {
            Err(sqlx::Error::Database(error)) if DB::is_missing_table(&*error) => Ok(None),
            rows => Ok(rows?.pop()),
        }
    }

    /// Locks the rows of all partitions, in an order that cannot deadlock.
    pub async fn lock_all_rows(
        &self,
        connection: &mut DB::Connection,
    ) -> sqlx::Result<Vec<Checkpoint>> {
        let statement = format!(
            "SELECT {COLUMNS} FROM cuestream_checkpoints \
             WHERE {GROUP_ROWS} ORDER BY partition_index {}",
            DB::LOCKING_CLAUSE
        );
        self.run_statement(connection, statement, []).await
    }

    /// Inserts the missing rows of all partitions, so that a reset can lock them. Creates the table
    /// only if it is missing, as that takes a privilege.
    pub async fn create_rows(&self, connection: &mut DB::Connection) -> sqlx::Result<()> {
        let insert = async |connection: &mut DB::Connection| {
            let statement = "WITH RECURSIVE indexes (n) AS \
                 (SELECT 0 UNION ALL SELECT n + 1 FROM indexes WHERE n + 1 < $3) \
                 INSERT INTO cuestream_checkpoints \
                 (stream, group_name, partition_index) \
                 SELECT $1, $2, n FROM indexes WHERE true ON CONFLICT DO NOTHING";
            let parameters = [to_integer(self.partition_count)];
            self.run_statement(connection, statement.into(), parameters).await.map(drop)
        };
        match insert(connection).await {
            Err(sqlx::Error::Database(error)) if DB::is_missing_table(&*error) => {}
            result => return result,
        }
        let ddl = CHECKPOINT_TABLE_DDL.into_sql_str();
        let creation = DB::run_statement(connection, ddl, Vec::new()).await;
        // On PostgreSQL, the creation fails if another instance's is concurrent.
        insert(connection).await.or_else(|error| creation.and(Err(error)))
    }

    /// Advances this partition's row, which the transaction has locked.
    pub async fn write_row(
        &self,
        connection: &mut DB::Connection,
        checkpoint: &Checkpoint,
    ) -> sqlx::Result<()> {
        let statement = format!(
            "UPDATE cuestream_checkpoints SET last_id = $4, entry_count = $5, entry_checksum = $6 \
             WHERE {GROUP_ROWS} AND partition_index = $3"
        );
        let parameters = [
            to_integer(self.partition_index),
            Parameter::Text(checkpoint.last_id.to_string()),
            to_integer(checkpoint.entry_count),
            to_integer(checkpoint.entry_checksum),
        ];
        self.run_statement(connection, statement, parameters).await.map(drop)
    }

    /// Sets the group token of this partition's row to `new`, if it is still `old`.
    pub async fn replace_token(
        &self,
        connection: &mut DB::Connection,
        old: &Token,
        new: &Token,
    ) -> sqlx::Result<()> {
        let statement = format!(
            "UPDATE cuestream_checkpoints SET group_token = $5 \
             WHERE {GROUP_ROWS} AND partition_index = $3 AND group_token = $4"
        );
        let [old, new] = [old, new].map(|token| Parameter::Text(token.0.clone()));
        let parameters = [to_integer(self.partition_index), old, new];
        self.run_statement(connection, statement, parameters).await.map(drop)
    }

    /// Moves the rows of all partitions to the beginning.
    pub async fn reset_all_rows(
        &self,
        connection: &mut DB::Connection,
        reset_generation: u64,
    ) -> sqlx::Result<()> {
        let statement = format!(
            "UPDATE cuestream_checkpoints \
             SET last_id = '0-0', entry_count = 0, entry_checksum = 0, reset_generation = $3 \
             WHERE {GROUP_ROWS}"
        );
        self.run_statement(connection, statement, [to_integer(reset_generation)]).await.map(drop)
    }
}

fn to_integer(value: impl Into<u64>) -> Parameter {
    Parameter::Integer(value.into().try_into().unwrap_or(i64::MAX))
}
