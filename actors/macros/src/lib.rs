//! The `#[subscriber]` attribute of cuestream. Depend on that crate instead.

mod expand;
mod handler;

use proc_macro::TokenStream;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, ItemFn, Token};

/// Makes a function a subscription, for `App::include`.
///
/// ```
/// use cuestream::prelude::*;
///
/// #[subscriber(RedisStream::new("orders").group("billing"), workers(8))]
/// async fn bill(cents: &u64, Ctx(id): Ctx<keys::EntryId>) -> HandlerOutcome {
///     println!("order {id} is for {cents} cents");
///     HandlerOutcome::ack()
/// }
///
/// let app = App::new("shop", RedisBroker::in_memory()).include(bill);
/// ```
///
/// - The attribute's first argument is any expression that evaluates to a `RedisStream`. It is
///   evaluated when the function is included. Each further argument is a method of `Options`, or
///   `ordered_by`.
/// - The function may be async or not. It takes `&T` for one entry or `&[T]` for a batch, and then
///   any number of `Ctx` arguments.
/// - It returns `HandlerOutcome`, `Result<(), HandlerOutcome>`, `Result<(), E>` or
///   `Result<HandlerOutcome, E>`, where `Err(E)` is a retry that keeps the error's text. For a
///   batch, `Vec<HandlerOutcome>` has an outcome for each entry.
///
/// The name becomes a unit struct, which has the methods of `Options` too. `bill.on(stream)` reads
/// another stream than the attribute's, and `bill::call(..)` calls the function itself.
#[proc_macro_attribute]
pub fn subscriber(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expand = || {
        let function: ItemFn = syn::parse(item).map_err(|error| {
            syn::Error::new(error.span(), "#[subscriber] goes on a function; for an actor, write `Subscription::actor(stream, factory)`")
        })?;
        let arguments = Punctuated::<Expr, Token![,]>::parse_terminated.parse(arguments)?;
        syn::Result::Ok(expand::expand(&handler::Handler::parse(arguments, function)?))
    };
    expand().unwrap_or_else(syn::Error::into_compile_error).into()
}
