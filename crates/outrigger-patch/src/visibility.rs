//! Makes every item of a Rust file public, and changes no other byte.

use std::ops::Range;

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Fields, ImplItem, Item, Visibility};

pub(crate) fn make_public(text: &str) -> syn::Result<String> {
    let mut places: Vec<Range<usize>> = Vec::new();
    // `next` is what the visibility stands before.
    let mut open = |visibility: &Visibility, next: Span| match visibility {
        Visibility::Public(_) => {}
        Visibility::Restricted(_) => places.push(visibility.span().byte_range().start..next.byte_range().start),
        Visibility::Inherited => places.push(next.byte_range().start..next.byte_range().start),
    };
    for item in syn::parse_file(text)?.items {
        match item {
            Item::Const(item) => open(&item.vis, item.const_token.span),
            Item::Enum(item) => open(&item.vis, item.enum_token.span),
            Item::Fn(item) => open(&item.vis, item.sig.span()),
            Item::Mod(item) => open(&item.vis, item.mod_token.span),
            Item::Type(item) => open(&item.vis, item.type_token.span),
            Item::Struct(item) => {
                open(&item.vis, item.struct_token.span);
                // A tuple's fields would bring its constructor into scope, where it may clash with a value.
                if let Fields::Named(fields) = &item.fields {
                    for field in &fields.named {
                        open(&field.vis, field.ident.span());
                    }
                }
            }
            Item::Impl(block) if block.trait_.is_none() => {
                for member in block.items {
                    if let ImplItem::Fn(method) = member {
                        open(&method.vis, method.sig.span());
                    }
                }
            }
            _ => {}
        }
    }
    let mut opened = text.to_owned();
    for place in places.into_iter().rev() {
        opened.replace_range(place, "pub ");
    }
    Ok(opened)
}

#[cfg(test)]
mod tests {
    #[test]
    fn items_fields_and_inherent_methods_become_public() {
        let text = "// é\n#[macro_use]\nmod a;\npub(crate) struct S { /** x */ x: u8, pub y: u8 }\n\
            impl S { const fn f() {} }\nimpl Clone for S { fn clone(&self) -> S { todo!() } }";
        let opened = "// é\n#[macro_use]\npub mod a;\npub struct S { /** x */ pub x: u8, pub y: u8 }\n\
            impl S { pub const fn f() {} }\nimpl Clone for S { fn clone(&self) -> S { todo!() } }";
        assert_eq!(super::make_public(text).unwrap(), opened);
    }
}
