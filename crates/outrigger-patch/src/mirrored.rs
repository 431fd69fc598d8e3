//! Refuses a release in which upstream code that we mirror or rely on differs from all that we have run.
//!
//! `mirrored.txt` names that code, and `reviewed.txt` has its hash in each release whose output the tests have executed.

use std::collections::BTreeMap;
use std::hash::Hasher;

use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};

use crate::Error;
use crate::series::Series;
use crate::tree::Tree;

const MIRRORED: &str = include_str!("../upstream/mirrored.txt");
const REVIEWED: &str = include_str!("../upstream/reviewed.txt");

/// Upstream code that no reviewed release of its series has.
#[derive(Debug)]
pub struct Difference {
    pub file: &'static str,
    pub item: &'static str,
    /// `None` if the item is gone.
    pub line: Option<usize>,
    /// What of ours depends on it.
    pub reason: &'static str,
    /// The line of `reviewed.txt` that would accept it.
    pub record: String,
}

pub(crate) fn check(tree: &Tree, name: &str, series: &Series) -> Result<(), Error> {
    let items: Vec<String> =
        differences(tree, name, series)?.iter().map(|found| format!("`{}` in {}", found.item, found.file)).collect();
    if items.is_empty() { Ok(()) } else { Err(Error::Unreviewed { package: tree.package().into(), items }) }
}

/// `tree` is the crate of this name, unpatched.
pub(crate) fn differences(tree: &Tree, name: &str, series: &Series) -> Result<Vec<Difference>, Error> {
    let (mut found, mut reason) = (Vec::new(), "");
    for line in MIRRORED.lines() {
        if let Some(comment) = line.strip_prefix("# ") {
            reason = comment;
            continue;
        }
        let mut words = line.split_whitespace();
        let (true, Some(file)) = (words.next() == Some(name), words.next()) else { continue };
        let text = tree.text(file)?;
        let items =
            if file.ends_with(".isle") { BTreeMap::new() } else { rust_items(&text).map_err(tree.invalid(file))? };
        for item in words {
            let code = if file.ends_with(".isle") { isle_forms(&text, item) } else { items.get(item).cloned() };
            let mut hasher = fnv::FnvHasher::default();
            // How tokens are spaced may change with the library that prints them.
            for token in code.as_ref().map_or("", |code| &code.tokens).split_whitespace() {
                hasher.write(token.as_bytes());
            }
            let record = format!("{} {file} {item} {:016x}", series.wasmtime, hasher.finish());
            if !REVIEWED.lines().any(|reviewed| reviewed == record) {
                found.push(Difference { file, item, line: code.map(|code| code.line), reason, record });
            }
        }
    }
    Ok(found)
}

/// Without comments and layout.
#[derive(Clone)]
struct Code {
    line: usize,
    tokens: String,
}

/// Functions and structs by name, methods as `Type::method`, and arms of a `match` as `function:Variant`.
fn rust_items(text: &str) -> syn::Result<BTreeMap<String, Code>> {
    let mut collector = Collector::default();
    collector.visit_file(&syn::parse_file(text)?);
    Ok(collector.items)
}

#[derive(Default)]
struct Collector {
    items: BTreeMap<String, Code>,
    /// What is being visited.
    ty: String,
    function: String,
}

impl Collector {
    /// Items of one name, such as those of different features, count as one.
    fn add(&mut self, name: String, line: usize, code: &dyn ToTokens) {
        let known = self.items.entry(name).or_insert(Code { line, tokens: String::new() });
        known.tokens += &code.to_token_stream().to_string();
    }

    fn add_function(&mut self, name: String, signature: &syn::Signature, body: &syn::Block) {
        let line = signature.span().start().line;
        self.add(name.clone(), line, signature);
        self.add(name.clone(), line, body);
        self.function = name;
        self.visit_block(body);
    }
}

fn last_name(path: &syn::Path) -> String {
    path.segments.last().map_or(String::new(), |segment| segment.ident.to_string())
}

impl Visit<'_> for Collector {
    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        let outer = self.function.clone();
        self.add_function(item.sig.ident.to_string(), &item.sig, &item.block);
        self.function = outer;
    }

    fn visit_item_struct(&mut self, item: &syn::ItemStruct) {
        for field in &item.fields {
            self.add(item.ident.to_string(), item.ident.span().start().line, &field.ident);
            self.add(item.ident.to_string(), item.ident.span().start().line, &field.ty);
        }
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        let name = if let syn::Type::Path(ty) = &*block.self_ty { last_name(&ty.path) } else { String::new() };
        let outer = std::mem::replace(&mut self.ty, name);
        visit::visit_item_impl(self, block);
        self.ty = outer;
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        self.add_function(format!("{}::{}", self.ty, method.sig.ident), &method.sig, &method.block);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        let pattern = if let syn::Pat::Reference(reference) = &arm.pat { &reference.pat } else { &arm.pat };
        if let syn::Pat::Struct(variant) = pattern {
            self.add(format!("{}:{}", self.function, last_name(&variant.path)), arm.span().start().line, arm);
        }
    }
}

/// The top-level forms that use `term`. Each starts a line.
fn isle_forms(text: &str, term: &str) -> Option<Code> {
    let mut forms: Vec<Code> = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        if line.starts_with('(') {
            forms.push(Code { line: number, tokens: String::new() });
        }
        if let (Some(form), Some(code)) = (forms.last_mut(), line.split(';').next()) {
            form.tokens.extend(code.split_whitespace().flat_map(|word| [word, " "]));
        }
    }
    forms.retain(|form| form.tokens.contains(&format!("({term} ")));
    Some(Code { line: forms.first()?.line, tokens: forms.iter().map(|form| form.tokens.as_str()).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::SERIES;

    fn tokens(text: &str, item: &str) -> String {
        rust_items(text).unwrap()[item].tokens.clone()
    }

    #[test]
    fn comments_and_layout_change_no_item_and_code_does() {
        let emit =
            |body: &str| format!("impl<I> Inst<I> {{ /// Emits.\nfn emit(&self) {{ match self {{ {body} }} }} }}");
        let original = emit("&Inst::Jump { to } => put(to), Inst::Nop { .. } => {}");
        let tidied = emit("// A jump.\n&Inst::Jump{to}  =>  put(to),\nInst::Nop { .. } => {}");
        let changed = emit("&Inst::Jump { to } => put(to), Inst::Nop { .. } => put(0),");
        assert_eq!(tokens(&original, "Inst::emit"), tokens(&tidied, "Inst::emit"));
        assert_ne!(tokens(&original, "Inst::emit"), tokens(&changed, "Inst::emit"));
        assert_eq!(tokens(&original, "Inst::emit:Jump"), tokens(&changed, "Inst::emit:Jump"));
    }

    #[test]
    fn isle_rules_are_found_by_a_term_that_they_use() {
        let text = "(rule (a x) (b x))\n;; (clamp x)\n(rule (table x) ; why\n  (clamp x))\n";
        let found = isle_forms(text, "clamp").unwrap();
        assert_eq!((found.line, found.tokens.as_str()), (3, "(rule (table x) (clamp x)) "));
    }

    #[test]
    fn a_release_that_changes_a_mirrored_function_is_refused_with_its_name() {
        let mut tree = Tree::new("cranelift-codegen-0.135.99");
        for line in MIRRORED.lines().filter(|line| line.starts_with("cranelift-codegen ")) {
            tree.add(line.split_whitespace().nth(1).unwrap(), "");
        }
        tree.add("src/machinst/abi.rs", "impl Callee { fn gen_prologue() { check_the_stack_first() } }");
        let message = check(&tree, "cranelift-codegen", &SERIES[0]).unwrap_err().to_string();
        assert!(message.contains("0.135.99") && message.contains("`Callee::gen_prologue` in src/machinst/abi.rs"));
    }

    #[test]
    fn every_mirrored_item_exists_in_some_reviewed_release() {
        let absent = format!("{:016x}", fnv::FnvHasher::default().finish());
        for line in MIRRORED.lines().filter(|line| !line.starts_with('#') && !line.is_empty()) {
            let words: Vec<&str> = line.split_whitespace().collect();
            for item in &words[2..] {
                let key = format!(" {} {item} ", words[1]);
                assert!(REVIEWED.lines().any(|record| record.contains(&key) && !record.ends_with(&absent)), "{key}");
            }
        }
    }
}
