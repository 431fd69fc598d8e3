//! TOML there and back: a lock file, or tables of numbers.

#![no_main]

corpus::main!(|run| {
    let is_second = run.has_second_input();
    let entry = |index| match (is_second, run.random()) {
        (false, sum) => {
            format!("[[package]]\nname = \"p{index}\"\nsum = '{sum:x}'\nneeds = [\"a\", \"b 1.2\"] # why\n")
        }
        (true, sum) => format!("[site.s{index}]\nat = {{ x = {}.5, y = -{index} }}\non = 2020-01-02\n", sum % 999),
    };
    let text: String = (0..6000).map(entry).collect();
    run.start();
    run.mix_bytes(text.parse::<toml::Table>().unwrap().to_string().as_bytes());
});
