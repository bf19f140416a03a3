"""Decides what runs a session's model.

In order of preference that is Whet's own library, ONNX Runtime with Whet's plug-in, and ONNX
Runtime alone. A run that either of the first two fails is tried on the last.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from whet import _abi, _provider
from whet._errors import Error, InvalidArgument, Refused, listed
from whet._patch import patch_onnxruntime
from whet._progress import Progress, warn
from whet._session import options, runtime
from whet._session.fallback import Fallback, reason_of
from whet._session.hidden_options import AdapterProbe, HiddenOptions, RuntimeOnly
from whet._session.request import Request
from whet._session.values import Malformed, ModelMetadata, WrongArgument, arrange, node_args

if TYPE_CHECKING:
    from whet._native import Session
    from whet._tensors import Array

T = TypeVar("T")

# WHET_WRONG_SHAPE and WHET_SIZE_OUT_OF_RANGE.
_WRONG_SIZES = (3, 4)
_TOO_MANY_TURNS = 10


class Terminated(Error):  # noqa: N818
    """RunOptions.terminate is set."""

    def __str__(self) -> str:
        return "Exiting due to terminate flag being set to true."


class Engine:
    """Any number of threads may run it at once."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    initializers: Sequence[Any]
    metadata: Any

    def __init__(self, request: Request) -> None:
        self.request = request
        self.native: Session | None = None
        self.plugin: _provider.PluginSession | None = None
        self.fallback = Fallback(request)
        self._dims = request.settings.dims
        self._is_picklable = not options.has_providers(request.sess_options)
        self._adapter_probe: AdapterProbe | None = None
        self._load()

    def _load(self) -> None:
        if self._is_for_other_devices():
            self._adopt(self.fallback.session())
            return
        if getattr(self.request.sess_options, "optimized_model_filepath", ""):
            # Only ONNX Runtime can write that file, and no later session may write over it.
            writer = self.request.stock_session(self.request.sess_options)
            self.fallback.sess_options = writer.get_session_options()
            self.fallback.sess_options.optimized_model_filepath = ""
            del writer
        try:
            self._load_whet()
            return
        except Exception as error:
            failure = error
        self.native = self.plugin = None
        self._is_picklable = not isinstance(failure, RuntimeOnly)
        if not self.request.patched:
            self._raise_unless_runtime_may_help(failure)
        self._adopt(self.fallback.load_after(failure))

    def _is_for_other_devices(self) -> bool:
        request = self.request
        if others := options.other_devices(request.providers):
            available = runtime.module().get_available_providers() if runtime.module() else ()
            if request.patched or any(name in available for name in others):
                return True
            warn(f"{listed(others)} is not available, so {request.source.name} runs on the CPU")
            request.providers = {runtime.CPU: {}}
        return options.has_providers(request.sess_options)

    def _raise_unless_runtime_may_help(self, failure: Exception) -> None:
        # ONNX Runtime would hide a mistake in an argument that only Whet reads.
        has_own = dataclasses.replace(self.request.settings, threads=0) != options.Settings()
        if not isinstance(failure, Error) or (has_own and isinstance(failure, InvalidArgument)):
            raise failure
        if not self.request.may_fall_back:
            raise runtime.catchable(failure, "Fail")
        if runtime.module() is None:
            way_out = "\nInstall ONNX Runtime (pip install onnxruntime) to run what Whet cannot."
            raise Error(f"{failure}{way_out}") if isinstance(failure, Refused) else failure

    def _load_whet(self) -> None:
        request = self.request
        try:
            declarations = self._load_native()
        except Refused as refusal:
            if not request.may_fall_back or runtime.module() is None:
                raise
            self._load_plugin(refusal)
            return
        if declarations["data_files"] and request.names_another_data_folder:
            raise RuntimeOnly("its session options name another folder for its external data")
        sizes: dict[str, int] = {}
        if options.are_stock(request.sess_options):
            hidden = HiddenOptions(self.fallback.sess_options, declarations)
            self.fallback.sess_options, sizes = hidden.copy, hidden.sizes
            if request.sess_options.enable_profiling:
                self.native = None
                self._load_plugin(Refused("its session options ask for a profile"))
                return
        narrowed = {dim.partition("=")[0] for dim in self._dims}
        if fixed := [f"{name}={size}" for name, size in sizes.items() if name not in narrowed]:
            self._dims = (*self._dims, *fixed)
            self._load_native()
        request.source.watch(declarations["data_files"])
        self.inputs = node_args(declarations["inputs"], sizes)
        self.outputs = node_args(declarations["outputs"], sizes)
        self.initializers = node_args(declarations["overridable_initializers"], {})
        self.metadata = ModelMetadata(**declarations["metadata"])

    def _load_native(self) -> dict[str, Any]:
        from whet._native import Session

        source, settings = self.request.source, self.request.settings
        with self._compiling() as progress:
            self.native = Session(
                os.fsencode(source.path or source.folder or ""),
                source.content,
                self.request.threads,
                [os.fsencode(dim) for dim in self._dims],
                os.fsencode(settings.db),
                os.fsencode(settings.server),
                settings.tune_misses,
                _abi.dtype_of,
                progress,
                os.fsencode(settings.backends),
            )
        self._dtypes = dict(self.native.inputs())
        self._positions = {name: i for i, (name, _) in enumerate(self.native.outputs())}
        return dict(json.loads(self.native.declarations()))

    def _load_plugin(self, refusal: Refused) -> None:
        source = self.request.source
        settings = dataclasses.asdict(self.request.settings)
        if backends := settings.pop("backends"):
            warn(f"{source.name} is shared with ONNX Runtime, so backends={backends!r} is ignored")
        try:
            with self._compiling() as progress:
                self.plugin = _provider.PluginSession(
                    runtime.stock_session,
                    *self.request.stock_arguments(self.fallback.sess_options),
                    **settings,
                    observer=_observer_of(progress),
                )
        except InvalidArgument:
            raise
        except Exception as error:
            reasons = f"{reason_of(refusal)}; and the plug-in cannot help: {reason_of(error)}"
            raise Refused(reasons) from error
        self._adopt(self.plugin.session)
        if behind := self.plugin.stayed_behind():
            self.fallback.warn_once(f"{source.name}: {behind}")

    def _compiling(self) -> Progress:
        return Progress(f"compiling {self.request.source.name} for this CPU", on_note=warn)

    def _adopt(self, session: Any) -> None:
        self.inputs, self.outputs = session.get_inputs(), session.get_outputs()
        self.initializers = session.get_overridable_initializers()
        self.metadata = session.get_modelmeta()

    def delegate(self) -> Any:
        """The session of ONNX Runtime that serves what Whet's library does not."""
        return self.plugin.session if self.plugin else self.fallback.session()

    def run_delegate(self, call: Callable[[Any], T]) -> T:
        if self.plugin is None:
            return self.fallback.run(call)
        try:
            return call(self.plugin.session)
        except Exception as error:
            if not self.request.may_fall_back:
                raise
            failure = error
        return self.fallback.run_after(failure, call, "alone for such inputs")

    def run_runtime_binding(self, binding: Any, run_options: Any) -> None:
        """For an IOBinding of ONNX Runtime's, which belongs to the delegate."""
        self.delegate().run_with_iobinding(binding, run_options)
        if self.native:
            reason = "the binding is not from the session's io_binding()"
            self.fallback.warn_once(f"ONNX Runtime runs {self.request.source.name}: {reason}")

    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        run_options: Any = None,
        buffers: Mapping[str, Array] | None = None,
    ) -> list[Any]:
        """Outputs that have `buffers` may be written there."""
        native, failure = self.native, None
        if native is not None:
            try:
                if run_options is not None:
                    self._check_run_options(run_options)
                outputs = native.run(feed, buffers, None) or self._run_slowly(native, feed, buffers)
                if run_options is not None and run_options.terminate:
                    raise Terminated
                return self._select(outputs, names) if names else outputs
            except Error as error:
                failure = error
        return self._run_elsewhere(failure, names, feed, run_options)

    def _run_slowly(
        self, native: Session, feed: Mapping[str, Any], buffers: Mapping[str, Array] | None
    ) -> list[Array]:
        arrays = arrange(feed, self._dtypes, self.initializers)
        if outputs := native.run(arrays, buffers, None):
            return outputs
        with self._compiling() as progress:
            return native.run(arrays, buffers, progress) or []

    def _run_elsewhere(self, failure: Error | None, *arguments: Any) -> list[Any]:
        def call(session: Any) -> list[Any]:
            return list(session.run(*arguments))

        if failure is None:
            return self.run_delegate(call)
        if not self._runtime_may_run_after(failure):
            name = "InvalidArgument" if isinstance(failure, InvalidArgument) else "Fail"
            raise runtime.catchable(failure, name)
        if isinstance(failure, InvalidArgument) and failure._code != _TOO_MANY_TURNS:
            return self.fallback.run_after(failure, call, "for such inputs")
        # Other failures may take long to find, so Whet is not tried again.
        outputs = self.fallback.run_after(failure, call, "from now on")
        self.native = None
        return outputs

    def _runtime_may_run_after(self, failure: Error) -> bool:
        request = self.request
        if request.patched or isinstance(failure, Terminated):
            return not isinstance(failure, Terminated)
        if isinstance(failure, Malformed) or (
            request.settings.dims and failure._code in _WRONG_SIZES
        ):
            return False
        return request.may_fall_back and runtime.module() is not None

    def _select(self, outputs: list[Array], names: Sequence[str]) -> list[Array]:
        if isinstance(names, str):
            raise WrongArgument(f"output_names must be None or a list, as in [{names!r}]")
        selected = []
        try:
            for name in names:
                selected.append(outputs[self._positions[name]])
        except KeyError as error:
            known = listed(self._positions)
            raise Malformed(f"the model has no output {error}; it has {known}") from None
        return selected

    def _check_run_options(self, run_options: Any) -> None:
        if run_options.terminate:
            raise Terminated
        if self.initializers and hasattr(run_options, "add_active_adapter"):
            self._adapter_probe = self._adapter_probe or AdapterProbe()
            if self._adapter_probe.finds_one(run_options):
                raise InvalidArgument("an adapter replaces weights that Whet has compiled in")

    def tune(self, seconds: float) -> dict[str, Any]:
        name = self.request.source.name
        with Progress(f"tuning {name}") as progress:
            if self.native:
                return dict(json.loads(self.native.tune(seconds, progress)))
            if self.plugin:
                return {"pieces": self.plugin.tune(seconds, _observer_of(progress))}
        raise Error(f"there is nothing to tune, since ONNX Runtime runs all of {name}")

    def provider_options(self) -> dict[str, dict[str, str]]:
        """Of the providers that run the model, in order."""
        request = self.request
        if self.native is None and not (request.patched and self.plugin):
            known = self.delegate().get_provider_options()
            return {name: known.get(name, {}) for name in self.delegate().get_providers()}
        # An unchanged program sees the providers that it asked for, which is what libraries check.
        names = [*request.providers] if request.patched else [_provider.get_ep_name()]
        return {name: {} for name in (*names, runtime.CPU)}

    def with_providers(self, providers: dict[str, dict[str, str]]) -> Engine:
        if options.other_devices([*providers, *self.request.providers]):
            return Engine(dataclasses.replace(self.request, providers=providers))
        self.request.providers = providers
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_picklable:
            raise TypeError("cannot pickle a session whose options hold initializers or devices")
        settings = dataclasses.replace(self.request.settings, dims=self._dims)
        request = dataclasses.replace(self.request, sess_options=None, settings=settings)
        return _unpickle, (request, options.plain_values(self.request.sess_options))


def _observer_of(progress: Progress) -> _provider.Observer:
    return _provider.Observer(progress.note, progress.progress, progress.tick)


def _unpickle(request: Request, values: Mapping[str, Any]) -> Engine:
    if request.patched:
        patch_onnxruntime()  # The session is an instance of ONNX Runtime's class.
    if values:
        request.sess_options = options.from_plain_values(values)
    return Engine(request)
