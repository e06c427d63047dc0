//! The upper bound for sleeping handlers: the same workload, with no Redis.

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rivals::run_in_tasks(|entry| async move { rivals::sleep_and_record(&entry).await }).await;
    std::future::pending().await
}
