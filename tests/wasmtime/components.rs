//! `outrigger profile` on components, with no host but Wasmtime's command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::Wasmtime;

const COMMAND: &str = include_str!("../profiles/command.wat");
const SERVICE: &str = include_str!("../profiles/service.wat");

#[test]
#[ignore = "needs Wasmtime"]
fn a_command_is_trained_whether_it_returns_or_exits() {
    let wasmtime = Wasmtime::patched();
    for (end, options) in
        [("", ""), ("(call $exit (i32.const 0))", ""), ("(call $exit (i32.const 1))", " --exit-status 1")]
    {
        wasmtime.write("app.wat", &COMMAND.replace("(; END ;)", end));
        wasmtime.prints(&format!("profile app.wat -o tuned.wasm --wasmtime-arg=-Opooling-allocator{options}"));
        let explained = wasmtime.prints("explain tuned.wasm");
        assert!(explained.contains("in 3000 calls") && explained.contains("direct-call"), "{explained}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_component_that_fails_or_has_another_world_is_refused() {
    let wasmtime = Wasmtime::patched();
    for (text, options, cause) in [
        (COMMAND.replace("(; END ;)", "unreachable"), "", "nothing was written"),
        (COMMAND.replace("(; END ;)", "(call $exit (i32.const 1))"), "", "give `--exit-status 1`"),
        (COMMAND.replace("#run", "#other"), "", "reported no counts"),
        (COMMAND.into(), " --port 1", "--port is for"),
        (SERVICE.into(), " --wasmtime-arg=--nonsense", "the server ended"),
        ("(component)".into(), "", "see --instrument and --merge"),
    ] {
        wasmtime.write("app.wat", &text);
        wasmtime.refuses(&format!("profile app.wat -o tuned.wasm{options}"), cause);
        assert!(!wasmtime.folder.path().join("tuned.wasm").exists());
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_service_is_trained_on_the_requests_that_it_gets_before_it_is_interrupted() {
    let wasmtime = Wasmtime::patched();
    wasmtime.write("service.wat", SERVICE);
    for requests in [0, 5] {
        let mut command = wasmtime.outrigger_command("profile service.wat -o tuned.wasm");
        let mut training = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut said, mut line) = (BufReader::new(training.stderr.take().unwrap()), String::new());
        said.read_line(&mut line).unwrap();
        let address = line.split('/').nth(2).filter(|address| address.starts_with("127.0.0.1:")).expect(&line);
        for _ in 0..requests {
            let mut server = TcpStream::connect(address).unwrap();
            server.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
            server.read_to_end(&mut Vec::new()).unwrap();
        }
        assert!(Command::new("sh").arg("-c").arg(format!("kill -INT {}", training.id())).status().unwrap().success());
        let rest = std::io::read_to_string(said).unwrap();
        assert_eq!(training.wait().unwrap().success(), requests > 0, "{rest}");
        assert_eq!(rest.contains("finished no request"), requests == 0, "{rest}");
    }
    let explained = wasmtime.prints("explain tuned.wasm --function work");
    assert!(explained.contains("in 10 calls"), "{explained}");
}
