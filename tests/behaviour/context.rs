//! What a handler can ask for, and what it can return.

use cuestream::{IntoSubscription, RedisPool, redis};

use crate::support::*;

async fn length(mut pool: RedisPool, seeker: &SeekHandle) -> u32 {
    redis::cmd("XLEN").arg(seeker.stream()).query_async(&mut pool).await.unwrap()
}

#[subscriber(RedisStream::new("numbers"), retry(create_fast_retry(2)))]
async fn record_keys(
    number: &u32,
    Ctx(id): Ctx<keys::EntryId>,
    Ctx(headers): Ctx<keys::Headers>,
    Ctx(attempt): Ctx<keys::Attempt>,
    Ctx(seeker): Ctx<keys::SeekHandle>,
    Ctx(pool): Ctx<keys::RedisPool>,
    Ctx(log): Ctx<keys::State<Log<String>>>,
) -> HandlerOutcome {
    let (origin, group) = (headers.get("origin").unwrap(), seeker.group());
    let (retries, deliveries) = (attempt.retries, attempt.deliveries);
    let length = length(pool, &seeker).await;
    log.push(format!("{number} {id} {origin} {retries} {deliveries} {group} {length}"));
    if retries == 0 { HandlerOutcome::retry() } else { HandlerOutcome::ack() }
}

#[apply(on_all_backends)]
async fn both_forms_read_the_same_keys_and_a_retry_keeps_the_id_and_headers(harness: &TestHarness) {
    for (form, harness) in harness.create_for_each_form() {
        let id = harness.publisher().publish(&7).header("Origin", "till").await.unwrap();
        let log = Log::<String>::default();
        let app = harness.app().state(log.clone());
        let actor = Probe::running(async |delivery| {
            let (id, attempt) = (delivery.context(keys::EntryId), delivery.context(keys::Attempt));
            let (headers, pool) =
                (delivery.context(keys::Headers), delivery.context(keys::RedisPool));
            let (seeker, log) = (Ctx(delivery.seeker()), Ctx(delivery.context(keys::State::new())));
            record_keys::call(&7, Ctx(id), Ctx(headers), Ctx(attempt), seeker, Ctx(pool), log).await
        });
        let app = match form {
            HandlerForm::Function => app.include(record_keys.on(harness.stream())),
            HandlerForm::Actor => {
                app.include(actor.actor(harness.stream().retry(create_fast_retry(2))))
            }
        };
        harness.launch(app).await;
        harness.wait_until_drained().await;
        assert_eq!(log.all(), [0, 1].map(|retries| format!("7 {id} till {retries} 1 {GROUP} 1")));
    }
}

#[subscriber(RedisStream::new("numbers"))]
async fn record_batch_keys(
    numbers: &[u32],
    Ctx(ids): Ctx<keys::Each<keys::EntryId>>,
    Ctx(headers): Ctx<keys::Each<keys::Headers>>,
    Ctx(attempts): Ctx<keys::Each<keys::Attempt>>,
    Ctx(seeker): Ctx<keys::SeekHandle>,
    Ctx(pool): Ctx<keys::RedisPool>,
    Ctx(log): Ctx<keys::State<Log<String>>>,
) -> HandlerOutcome {
    let length = length(pool, &seeker).await;
    for (at, number) in numbers.iter().enumerate() {
        let (id, copy, retries) = (ids[at], headers[at].get("copy").unwrap(), attempts[at].retries);
        log.push(format!("{number} {id} {copy} {retries} {length}"));
    }
    HandlerOutcome::ack()
}

#[apply(on_all_backends)]
async fn a_batch_has_the_keys_of_each_entry_in_its_own_order(harness: &TestHarness) {
    let (publisher, log) = (harness.publisher(), Log::<String>::default());
    let draft = |number: u32| publisher.publish(&number).header("copy", number.to_string());
    let ids = publisher.send_batch((0..50).map(draft)).await.unwrap();
    harness
        .launch(harness.app().state(log.clone()).include(record_batch_keys.on(harness.stream())))
        .await;
    harness.wait_until_drained().await;
    let expected =
        ids.iter().enumerate().map(|(number, id)| format!("{number} {id} {number} 0 50"));
    assert_eq!(log.all(), Vec::from_iter(expected));
}

/// The attempts and cause of what `handler` makes a dead letter, of the entries 1 and 2.
async fn get_dead_letter_details(
    harness: &TestHarness,
    handler: impl IntoSubscription,
) -> (u32, String) {
    harness.publish(1..=2).await;
    harness.start(handler.into_subscription().retry(create_fast_retry(3))).await;
    harness.wait_until_drained().await;
    assert_eq!(harness.list_dead_numbers().await, [2]);
    let letter = harness.dead_letters().await.remove(0);
    (letter.attempts, letter.cause)
}

#[subscriber(RedisStream::new("numbers"))]
async fn outcome_as_error(number: &u32) -> Result<(), HandlerOutcome> {
    if *number == 2 { Err(HandlerOutcome::reject().because("no such account")) } else { Ok(()) }
}

#[apply(on_all_backends)]
async fn an_outcome_returned_as_an_error_is_that_outcome(harness: &TestHarness) {
    let details = get_dead_letter_details(harness, outcome_as_error.on(harness.stream())).await;
    assert_eq!(details, (1, "no such account".into()));
}

#[subscriber(RedisStream::new("numbers"))]
async fn any_error(number: &u32) -> std::io::Result<()> {
    if *number == 2 { Err(std::io::Error::other("the bank is down")) } else { Ok(()) }
}

#[subscriber(RedisStream::new("numbers"))]
fn outcome_or_error(number: &u32) -> Result<HandlerOutcome, Box<dyn std::error::Error>> {
    if *number == 2 { Err("the bank is down".into()) } else { Ok(HandlerOutcome::ack()) }
}

#[apply(on_all_backends)]
async fn any_other_error_is_a_retry_that_keeps_its_text(harness: &TestHarness) {
    let (other, expected) = (harness.create_sibling(), (3, "the bank is down".into()));
    assert_eq!(get_dead_letter_details(harness, any_error.on(harness.stream())).await, expected);
    assert_eq!(
        get_dead_letter_details(&other, outcome_or_error.on(other.stream())).await,
        expected
    );
}

#[subscriber(RedisStream::new("numbers"))]
fn long_error(number: &u32) -> Result<(), String> {
    if *number == 2 {
        Err(format!("in `name`: {} is too long", "€".repeat(5000)))
    } else {
        Ok(())
    }
}

#[apply(on_all_backends)]
async fn a_long_cause_keeps_both_its_ends(harness: &TestHarness) {
    let (_, cause) = get_dead_letter_details(harness, long_error.on(harness.stream())).await;
    assert!(cause.len() <= 2048, "{} bytes", cause.len());
    assert_eq!(cause.replace('€', ""), "in `name`:  ...  is too long");
}

#[subscriber(RedisStream::new("numbers"))]
fn outcome_for_each(numbers: &[u32]) -> Vec<HandlerOutcome> {
    let classify =
        |number| if number == 2 { HandlerOutcome::reject() } else { HandlerOutcome::ack() };
    numbers.iter().copied().map(classify).collect()
}

#[apply(on_all_backends)]
async fn a_list_of_outcomes_has_one_for_each_entry(harness: &TestHarness) {
    let details = get_dead_letter_details(harness, outcome_for_each.on(harness.stream())).await;
    assert_eq!(details, (1, "the handler rejected it".into()));
}
