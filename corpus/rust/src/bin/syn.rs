//! syn parses Rust: functions, or types and traits.

#![no_main]

corpus::main!(|run| {
    let item = |index| match run.has_second_input() {
        false => format!(
            "fn f{index}(a: &[u8]) -> usize {{ match a.iter().map(|&x| x + {index}).max() {{ Some(n) if n > 2 => n as usize * 3, _ => {{ let (b, c) = (1, 2); b << c }} }} }}\n"
        ),
        true => format!(
            "#[derive(Clone)] pub struct S{index}<'a, T: Ord + ?Sized> {{ a: &'a T, b: Vec<[u8; {index}]> }} trait T{index} {{ type A: Into<u8>; fn f(&self) -> Option<Self::A>; }}\n"
        ),
    };
    let source: String = (0..1500).map(item).collect();
    run.start();
    run.mix(syn::parse_file(&source).unwrap().items.len() as u64);
});
