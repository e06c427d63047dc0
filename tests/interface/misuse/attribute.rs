use cuestream::subscriber;

//~ name the stream and the group: `#[subscriber(RedisStream::new("key").group("name"))]`
#[subscriber]
async fn no_stream(_: &u32) -> HandlerOutcome {}

//~ name the stream and the group
#[subscriber("orders")]
async fn only_a_key(_: &u32) -> HandlerOutcome {}

//~ name the stream and the group
#[subscriber(stream = "orders", group = "billing")]
async fn named_arguments(_: &u32) -> HandlerOutcome {}

//~ write an option as a call, such as `workers(4)`
#[subscriber(RedisStream::new("orders").group("billing"), workers = 4)]
async fn option_as_assignment(_: &u32) -> HandlerOutcome {}

//~ write an option as a call
#[subscriber(RedisStream::new("orders").group("billing"), view)]
async fn option_as_word(_: &u32) -> HandlerOutcome {}

#[subscriber(RedisStream::new("orders").group("billing"))]
//~ #[subscriber] goes on a function; for an actor, write `Subscription::actor(
struct NotAFunction;

fn main() {}
