//! The `davit` binary.

fn main() -> std::process::ExitCode {
    davit::run()
}
