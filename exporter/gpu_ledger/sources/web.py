"""What the HTTP clients share."""

import urllib.request
from typing import Any


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the request, and any credentials, along to wherever it points."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
