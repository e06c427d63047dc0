use cuestream::subscriber;

#[subscriber(orders())]
//~ a subscriber's first argument is the entry, `&T`, or a batch, `&[T]`
async fn no_entry() -> HandlerOutcome {}

#[subscriber(orders())]
//~ a subscriber's first argument is the entry, `&T`, or a batch, `&[T]`
async fn by_value(_: u32) -> HandlerOutcome {}

#[subscriber(orders())]
//~ a subscriber's first argument is the entry, `&T`, or a batch, `&[T]`
async fn mutable(_: &mut u32) -> HandlerOutcome {}

#[subscriber(orders())]
//~ an entry is decoded into an owned value; write `&String`
async fn borrowed_text(_: &str) -> HandlerOutcome {}

#[subscriber(orders())]
//~ a subscriber cannot be generic; name the entry's type
async fn generic<T>(_: &T) -> HandlerOutcome {}

#[subscriber(orders())]
//~ a subscriber must return an outcome; return `HandlerOutcome` or `Result<(), E>`
async fn no_outcome(_: &u32) {}

struct Billing;

impl Billing {
    #[subscriber(orders())]
    //~ a subscriber has no `self`; keep state in `Ctx<keys::State<T>>`, or write an actor
    async fn method(&self, _: &u32) -> HandlerOutcome {}
}

fn main() {}
