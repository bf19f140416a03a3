"""What a program asked for when it made a session."""

import dataclasses
from typing import Any

from whet._provider import get_ep_name
from whet._session import options, runtime
from whet._session.source import Source


@dataclasses.dataclass
class Request:
    source: Source
    sess_options: Any  # The program's own object, or None.
    providers: dict[str, dict[str, str]]
    settings: options.Settings
    keywords: dict[str, Any]  # ONNX Runtime's.
    # The program asked for a session of ONNX Runtime. So it gets that one's exceptions and
    # providers, and no failure of Whet's reaches it.
    patched: bool = False

    @property
    def threads(self) -> int:
        return self.settings.threads or max(
            getattr(self.sess_options, "intra_op_num_threads", 0), 0
        )

    @property
    def may_fall_back(self) -> bool:
        return self.patched or int(self.keywords.get("enable_fallback", 1)) == 1

    @property
    def names_another_data_folder(self) -> bool:
        """Than the file's own. Which of the two counts depends on ONNX Runtime's release."""
        folder, path = options.data_folder(self.sess_options), self.source.path
        return bool(folder and path and folder.resolve() != path.parent.resolve())

    def stock_session(self, sess_options: Any) -> Any:
        """What ONNX Runtime alone makes of it, with these options."""
        providers = [it for it in self.providers.items() if it[0] != get_ep_name()]
        arguments = self.stock_arguments(sess_options)
        return runtime.stock_session(*arguments, providers or None, **self.keywords)

    def stock_arguments(self, sess_options: Any) -> tuple[str | bytes, Any]:
        """The model for ONNX Runtime, and options with which it finds the external data."""
        source, model = self.source, self.source.as_loaded()
        if not options.are_stock(sess_options):
            sess_options = options.from_plain_values({"intra_op_num_threads": self.threads})
        # The program's own are never changed. With bytes they have the folder, unless unpickled.
        may_change = sess_options is not self.sess_options or source.path is None
        lacks_folder = isinstance(model, bytes) and options.data_folder(sess_options) is None
        if source.folder and lacks_folder and may_change:
            sess_options.add_session_config_entry(options.DATA_FOLDER_KEY, str(source.folder))
        return model, sess_options
