"""A host on the `wasmtime` package from PyPI."""
import argparse
import importlib
import sys
from pathlib import Path


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("site", help="the folder that the package is installed in")
    cli.add_argument("mode", choices=["plain", "fuel", "epochs"])
    cli.add_argument("action", choices=["compile", "command", "module", "component"],
                     help="print a module's artifact, run a WASI command's, or call a module's or a component's `run`")
    cli.add_argument("file", type=Path)
    cli.add_argument("--outrigger", metavar="SPEC", help="for a package whose C library has the flag")
    options = cli.parse_args()
    sys.path.insert(0, options.site)
    wasmtime = importlib.import_module("wasmtime")
    config = wasmtime.Config()
    config.consume_fuel, config.epoch_interruption = options.mode == "fuel", options.mode == "epochs"
    if options.outrigger:
        config.cranelift_flag_set("outrigger", options.outrigger)
    engine = wasmtime.Engine(config)
    store = wasmtime.Store(engine)
    store.set_epoch_deadline(1)
    if options.mode == "fuel":
        store.set_fuel(2 ** 50)

    if options.action == "compile":
        sys.stdout.buffer.write(wasmtime.Module(engine, options.file.read_bytes()).serialize())
    elif options.action == "command":
        wasi, linker = wasmtime.WasiConfig(), wasmtime.Linker(engine)
        wasi.argv = [options.file.name]
        wasi.inherit_stdout()
        wasi.inherit_stderr()
        store.set_wasi(wasi)
        linker.define_wasi()
        module = wasmtime.Module.deserialize_file(engine, str(options.file))
        linker.instantiate(store, module).exports(store)["_start"](store)
    elif options.action == "module":
        module = wasmtime.Module.deserialize_file(engine, str(options.file))
        print(wasmtime.Instance(store, module, []).exports(store)["run"](store, 1000))
    else:
        components = importlib.import_module("wasmtime.component")
        component = components.Component.deserialize_file(engine, str(options.file))
        print(components.Linker(engine).instantiate(store, component).get_func(store, "run")(store, 1000))


if __name__ == "__main__":
    main()
