"""What ONNX Runtime's arguments, and Whet's own, ask of a session."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from whet._errors import InvalidArgument
from whet._flags import assignments_of, items_of, text_of
from whet._provider import get_ep_name
from whet._session import runtime

DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
# Azure's provider has no kernels, and is in every list of the available ones.
_CPU_PROVIDERS = {runtime.CPU, "AzureExecutionProvider", get_ep_name()}
_MOST_THREADS = 1024
_PLAIN_ATTRIBUTES = (
    *("intra_op_num_threads", "inter_op_num_threads", "execution_mode", "execution_order"),
    *("graph_optimization_level", "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
    *("log_severity_level", "log_verbosity_level", "logid", "use_deterministic_compute"),
)


@dataclass(frozen=True)
class Settings:
    """As in client/session/options.h."""

    threads: int = 0
    dims: tuple[str, ...] = ()
    db: str = ""
    server: str = ""
    tune_misses: bool = False
    backends: str = ""

    @classmethod
    def of(
        cls, threads: Any, dims: Any, db: Any, server: Any, tune_misses: Any, backends: Any
    ) -> "Settings":
        count = operator.index(threads or 0)
        if not 0 <= count <= _MOST_THREADS:
            raise InvalidArgument(f"threads must be from 1 to {_MOST_THREADS}, not {count}")
        return cls(
            threads=count,
            dims=tuple(assignments_of("dims", dims or ())),
            db="" if db is None else str(Path(text_of("db", db)).absolute()),
            server="" if server is None else text_of("server", server),
            tune_misses=bool(tune_misses),
            backends=",".join(items_of("backends", backends or ())),
        )


def read_providers(providers: Any, provider_options: Any) -> dict[str, dict[str, str]]:
    """The options of each provider that is asked for, in order."""
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise InvalidArgument(f"providers must be a list, as in [{runtime.CPU!r}]")
    if provider_options:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(providers):
            raise InvalidArgument("provider_options must be a list with a dict for each provider")
        providers = list(zip(providers, provider_options, strict=True))
    chosen: dict[str, dict[str, str]] = {}
    for provider in providers:
        match (provider, {}) if isinstance(provider, str) else provider:
            case (str(name), dict(options)):
                chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise InvalidArgument(f"a provider is a name or (name, dict), not {provider!r}")
    return chosen


def other_devices(providers: Iterable[str]) -> list[str]:
    return [name for name in providers if name not in _CPU_PROVIDERS]


def are_stock(options: Any) -> bool:
    """Whether they are ONNX Runtime's SessionOptions, and not None or a stand-in."""
    return hasattr(options, "add_initializer")


def has_providers(options: Any) -> bool:
    """Whether the program has chosen devices through its SessionOptions."""
    return hasattr(options, "has_providers") and bool(options.has_providers())


def data_folder(options: Any) -> Path | None:
    """Where the external data of a model that is given as bytes lies."""
    try:
        return Path(options.get_session_config_entry(DATA_FOLDER_KEY)).absolute()
    except (AttributeError, RuntimeError):
        return None


def plain_values(options: Any) -> dict[str, Any]:
    """As much of SessionOptions as a pickle needs."""
    return {name: getattr(options, name) for name in _PLAIN_ATTRIBUTES if hasattr(options, name)}


def from_plain_values(values: Mapping[str, Any]) -> Any:
    """SessionOptions, or a stand-in where ONNX Runtime is not installed."""
    options = runtime.module().SessionOptions() if runtime.module() else SimpleNamespace()
    for name, value in values.items():
        setattr(options, name, value)
    return options
