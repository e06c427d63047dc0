//! Generates the code for a `#[subscriber]` function.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, ItemFn};

use crate::handler::Handler;

pub fn expand(handler: &Handler) -> TokenStream {
    let Handler { stream, options, function, value, is_batch, contexts } = handler;
    let ItemFn { attrs, vis, sig, .. } = function;
    let name = &sig.ident;
    let docs = attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let mut call = function.clone();
    call.sig.ident = Ident::new("call", name.span());

    // The user's expressions must not see these names.
    let [message, stream_argument] =
        ["message", "stream"].map(|name| Ident::new(name, Span::mixed_site()));
    let (constructor, kind) = match is_batch {
        true => (quote!(batch_function), quote!(::cuestream::Batch<#value>)),
        false => (quote!(function), quote!(::cuestream::Delivery<#value>)),
    };
    let arguments: Vec<_> = contexts
        .iter()
        .map(|context| quote_spanned!(context.span()=> <#context as ::cuestream::__macro_support::Argument<#kind>>))
        .collect();
    let wait = sig.asyncness.map(|_| quote!(.await));
    let outcome = quote_spanned! {sig.output.span()=>
        ::cuestream::IntoOutcome::into_outcome(#name::call(&*#message, #(#arguments::take(&#message)),*) #wait)
    };
    let on_own_stream = quote_spanned!(value.span()=> #name.on(#stream));

    quote! {
        #(#docs)*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug)]
        #vis struct #name;

        impl #name {
            // The codec decodes into an owned type, so `&String` and `&Vec` are intentional.
            #[allow(clippy::ptr_arg)]
            #call

            /// The subscription, on another stream than the attribute's.
            #vis fn on(
                self,
                #stream_argument: ::cuestream::RedisStream<impl ::cuestream::codec::Decode<#value>>,
            ) -> ::cuestream::Subscription<#value> {
                #[allow(unused_imports)]
                use ::cuestream::Options as _;
                ::cuestream::Subscription::#constructor(#stream_argument, |#message: #kind| async move { #outcome })
                    .with_checks(&[#(#arguments::CHECK),*])
                    #(.#options)*
            }
        }

        impl ::cuestream::IntoSubscription for #name {
            type Value = #value;
            type Actor = ::cuestream::Function;

            fn into_subscription(self) -> ::cuestream::Subscription<#value> {
                #on_own_stream
            }
        }

        impl ::cuestream::Options for #name {
            type Output = ::cuestream::Subscription<#value>;

            fn configure(self, change: impl FnOnce(&mut ::cuestream::__macro_support::Settings)) -> Self::Output {
                ::cuestream::Options::configure(::cuestream::IntoSubscription::into_subscription(self), change)
            }
        }
    }
}
