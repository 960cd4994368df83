"""`bghr review`: confirm or correct refined boxes in a browser."""

import argparse
import contextlib
import logging
import secrets
import signal
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING

from bghr_jax.commands import process
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from bghr_jax.reviewing.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out of `bghr refine`")
    add("--port", type=int, metavar="N", help="on 127.0.0.1; default: a free one")
    add("--no-browser", action="store_true", help="only print the page's address")


def run(args: argparse.Namespace) -> int:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.reviewing import server
    from bghr_jax.reviewing.label_files import reviewing

    if not 0 <= (args.port or 0) < 2**16:
        raise InputError("--port must be from 0 to 65535")
    terminal, token = Terminal(), secrets.token_urlsafe(18)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every busy moment
    with reviewing(args.folder) as (session, files):
        if strays := session.decisions.strays:
            terminal.warn(f"{strays:,} decisions are kept for labels that are no longer in the set")
        app = server.make_app(session, files, lambda box: _answers(session, box), token)
        with contextlib.closing(server.listen(app, args.folder, args.port)) as listener:
            address = f"http://{server.HOST}:{listener.effective_port}/{token}/"
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            terminal.say(f"Review:  {address}\nEach decision is saved at once. Ctrl-C stops.")
            if not args.no_browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            listener.run()  # until it is interrupted
            signal.signal(signal.SIGTERM, before)
    terminal.say(_summary(session))
    return 0


def _answers(session: "Session", box: int) -> "np.ndarray":
    with _LOADING:
        process.prepare()
        from bghr_jax.reviewing.answers import other_answers

        return other_answers(session, box)


_LOADING = threading.Lock()


def _summary(session: "Session") -> str:
    from bghr_jax.reviewing import messages

    progress = messages.progress(session)
    total = {name: round(sum(column)) for name, column in progress["classes"].items()}
    return (
        f"\nReviewed {total['reviewed']:,} boxes and corrected {total['corrected']:,}. "
        f"Bad boxes left: about {total['bad']:,} ({' to '.join(map(str, progress['range']))})\n"
        f"The labels in {session.folder} show it. To learn from them: "
        f"bghr train --data {session.folder}"
    )
