"""`stock_host.py SITE FILE.cwasm MODE` runs an artifact's `run` in the unmodified `wasmtime` package from PyPI."""
import importlib
import sys


def main() -> None:
    site, artifact, mode = sys.argv[1:]
    sys.path.insert(0, site)
    wasmtime = importlib.import_module("wasmtime")
    config = wasmtime.Config()
    config.consume_fuel, config.epoch_interruption = mode == "fuel", mode == "epochs"
    store = wasmtime.Store(wasmtime.Engine(config))
    store.set_epoch_deadline(1)
    if mode == "fuel":
        store.set_fuel(2 ** 40)
    instance = wasmtime.Instance(store, wasmtime.Module.deserialize_file(store.engine, artifact), [])
    print(instance.exports(store)["run"](store, 1000))


if __name__ == "__main__":
    main()
