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

    def stock_session(self, sess_options: Any) -> Any:
        """What ONNX Runtime alone makes of it, with these options."""
        model = self.source.as_loaded()
        if not options.are_stock(sess_options):
            sess_options = options.from_plain_values({"intra_op_num_threads": self.threads})
            if isinstance(model, bytes) and self.source.folder:
                folder = str(self.source.folder)
                sess_options.add_session_config_entry(options.DATA_FOLDER_KEY, folder)
        providers = [it for it in self.providers.items() if it[0] != get_ep_name()]
        return runtime.stock_session(model, sess_options, providers or None, **self.keywords)
