fn main() -> std::process::ExitCode {
    vonnx_cli::main(std::env::args_os(), None).into()
}
