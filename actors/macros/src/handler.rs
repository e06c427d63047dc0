//! Parses a `#[subscriber]` function, and reports how to fix an invalid one.

use proc_macro2::Span;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprCall, FnArg, ItemFn, Result, ReturnType, Token, Type};

pub struct Handler {
    pub stream: Expr,
    /// Options, such as `workers(8)`.
    pub options: Vec<ExprCall>,
    pub function: ItemFn,
    /// The `T` of `&T` or `&[T]`.
    pub value: Type,
    pub is_batch: bool,
    /// The types of the arguments after the first.
    pub contexts: Vec<Type>,
}

impl Handler {
    pub fn parse(arguments: Punctuated<Expr, Token![,]>, function: ItemFn) -> Result<Self> {
        const MISSING_STREAM: &str = "name the stream and the group: `#[subscriber(RedisStream::new(\"key\").group(\"name\"))]`";
        let mut arguments = arguments.into_iter();
        let stream = match arguments.next() {
            None => return Err(Error::new(Span::call_site(), MISSING_STREAM)),
            Some(invalid @ (Expr::Lit(_) | Expr::Assign(_))) => {
                return Err(Error::new_spanned(invalid, MISSING_STREAM));
            }
            Some(stream) => stream,
        };
        let options = arguments.map(parse_option).collect::<Result<_>>()?;

        let signature = &function.sig;
        if let Some(generic) = signature.generics.type_params().next() {
            return Err(Error::new_spanned(
                generic,
                "a subscriber cannot be generic; name the entry's type",
            ));
        }
        let mut types = Vec::new();
        for input in &signature.inputs {
            match input {
                FnArg::Typed(argument) => types.push((*argument.ty).clone()),
                FnArg::Receiver(receiver) => {
                    let message = "a subscriber has no `self`; keep state in `Ctx<keys::State<T>>`, or write an actor";
                    return Err(Error::new_spanned(receiver, message));
                }
            }
        }
        const INVALID_FIRST_ARGUMENT: &str =
            "a subscriber's first argument is the entry, `&T`, or a batch, `&[T]`";
        let (first, contexts) = types
            .split_first()
            .ok_or_else(|| Error::new_spanned(&signature.ident, INVALID_FIRST_ARGUMENT))?;
        let (value, is_batch) = match strip_group(first) {
            Type::Reference(reference) if reference.mutability.is_none() => {
                match strip_group(&reference.elem) {
                    Type::Slice(slice) => ((*slice.elem).clone(), true),
                    Type::Path(path) if path.path.is_ident("str") => {
                        return Err(Error::new_spanned(
                            first,
                            "an entry is decoded into an owned value; write `&String`",
                        ));
                    }
                    value => (value.clone(), false),
                }
            }
            _ => return Err(Error::new_spanned(first, INVALID_FIRST_ARGUMENT)),
        };
        if matches!(signature.output, ReturnType::Default) {
            let message =
                "a subscriber must return an outcome; return `HandlerOutcome` or `Result<(), E>`";
            return Err(Error::new_spanned(&signature.ident, message));
        }
        Ok(Self { stream, options, value, is_batch, contexts: contexts.to_vec(), function })
    }
}

fn parse_option(argument: Expr) -> Result<ExprCall> {
    match argument {
        Expr::Call(call) if matches!(&*call.func, Expr::Path(name) if name.path.get_ident().is_some()) => {
            Ok(call)
        }
        other => Err(Error::new_spanned(
            other,
            "write an option as a call, such as `workers(4)`, `view()` or `start_at(RedisGroupPosition::end())`",
        )),
    }
}

/// Unwraps the invisible delimiters around a type that another macro passed in.
fn strip_group(kind: &Type) -> &Type {
    match kind {
        Type::Group(group) => strip_group(&group.elem),
        other => other,
    }
}
