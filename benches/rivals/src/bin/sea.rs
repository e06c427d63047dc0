//! sea-streamer-redis: `publish-batches`, `publish-tasks`, or `drain`, which is load balanced and
//! acknowledges after the work.

use std::time::Duration;

use rivals::{get_env, get_mode, publish_in_batches, record_entry, run_in_tasks};
use sea_streamer_redis::{
    AutoCommit, AutoStreamReset, RedisConnectOptions, RedisConsumerOptions, RedisProducer,
    RedisStreamer,
};
use sea_streamer_types::{
    Buffer, Consumer, ConsumerGroup, ConsumerMode, ConsumerOptions, Message, Producer, StreamKey,
    Streamer,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut connect = RedisConnectOptions::default();
    connect.set_message_field("_payload");
    let streamer = RedisStreamer::connect(get_env("REDIS_URL").parse()?, connect).await?;
    if get_mode() != "drain" {
        let producer = streamer.create_producer(StreamKey::new("ledger")?, Default::default());
        publish(producer.await?).await;
        return std::future::pending().await;
    }
    let mut options = RedisConsumerOptions::new(ConsumerMode::LoadBalanced);
    options.set_consumer_group(ConsumerGroup::new("balances"))?;
    options.set_auto_stream_reset(AutoStreamReset::Earliest);
    options.set_auto_commit(AutoCommit::Rolling);
    options.set_auto_commit_interval(Duration::from_millis(10));
    options.set_batch_size(1024);
    let mut consumer = streamer.create_consumer(&[StreamKey::new("ledger")?], options).await?;
    loop {
        match tokio::time::timeout(Duration::from_millis(20), consumer.next()).await {
            Ok(message) => {
                let message = message?;
                record_entry(&serde_json::from_slice(message.message().as_bytes())?);
                consumer.ack(&message)?;
            }
            Err(_idle) => consumer.commit_asap()?,
        }
    }
}

async fn publish(producer: RedisProducer) {
    let send = move |json: Vec<u8>| producer.send(json.as_slice()).expect("it is queued");
    if get_mode() == "publish-batches" {
        return publish_in_batches(async |entries| {
            for sent in entries.iter().map(|entry| send(entry.to_json())).collect::<Vec<_>>() {
                sent.await.expect("it is published");
            }
        })
        .await;
    }
    run_in_tasks(move |entry| {
        let sent = send(entry.to_json());
        async move { sent.await.map(|_| record_entry(&entry)).expect("it is published") }
    })
    .await;
}
