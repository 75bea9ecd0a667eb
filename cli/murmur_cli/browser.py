"""Shows a page in the user's browser."""

import os
import sys

from murmur.errors import Notice
from murmur_cli.terminal import show_notice


def open_in_browser(url: str) -> None:
    import webbrowser

    # With no display, Python would take over the terminal with a text browser, which runs no scripts.
    can_show = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if not can_show or not webbrowser.open(url):
        show_notice(Notice("note", "there is no browser here to open it in"))
