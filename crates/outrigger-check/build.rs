//! See `outrigger-build`.

fn main() -> std::io::Result<()> {
    outrigger_build::run()
}
