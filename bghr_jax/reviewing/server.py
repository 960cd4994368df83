"""The review page's web server. It listens on loopback, and answers nothing but that page."""

import contextlib
import errno
import functools
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import flask
import msgspec
import numpy as np
import waitress
from jaxtyping import Float
from waitress.server import BaseWSGIServer

from bghr_jax.errors import InputError
from bghr_jax.reviewing import messages
from bghr_jax.reviewing.label_files import LabelFiles
from bghr_jax.reviewing.session import Change, Filter, Session, View

HOST = "127.0.0.1"
_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PORTS = range(20_000, 30_000)
_THREADS = 8  # more than a browser has connections, so that a slow picture holds nothing up
_IMAGES_LISTED = 30

Answers = Callable[[int], Float[np.ndarray, "n 5"]]
Index = Annotated[int, msgspec.Meta(ge=0)]


class _Sync(msgspec.Struct):
    since: Index
    changes: list[Change]


class _Query(msgspec.Struct):
    view: View = "doubtful"
    label: Index | None = None
    image: Index | None = None
    text: str = ""
    count: Annotated[int, msgspec.Meta(ge=1, le=200)] = 24
    after: float = -np.inf

    @property
    def filter(self) -> Filter:
        return Filter(self.view, self.label, self.image, self.text)


class _Nearest(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=1, le=5000)]


class _Window(msgspec.Struct):
    x0: Index
    y0: Index
    x1: Index
    y1: Index
    side: Annotated[int, msgspec.Meta(ge=1, le=4096)]


def make_app(session: Session, files: LabelFiles, answers: Answers, token: str) -> flask.Flask:
    """Every address starts with the token. Images are asked for by number, never by path."""
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)
    api = flask.Blueprint("api", __name__, url_prefix=f"/{token}")
    proposals, request = session.proposals, flask.request
    answers = functools.lru_cache(4096)(answers)

    def query[T](kind: type[T]) -> T:
        return msgspec.convert(request.args.to_dict(), kind, strict=False)

    def known(index: int, among: Any) -> int:
        return index if 0 <= index < len(among) else flask.abort(404)

    def under_review(box: int) -> int:
        return box if proposals.doubtful[known(box, proposals.labels)] else flask.abort(404)

    @app.before_request
    def admit() -> None:
        own, given = request.host_url.removesuffix("/"), request.path.split("/")[1]
        if request.headers.get("Origin", own if request.method == "GET" else None) != own:
            flask.abort(403, "Only the review page may use this server.")
        if not secrets.compare_digest(given.encode(), token.encode()):
            flask.abort(403, "Open the whole address that `bghr review` printed.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    app.register_error_handler(msgspec.MsgspecError, lambda error: ({"error": str(error)}, 400))
    for failure in (InputError, OSError):
        app.register_error_handler(failure, lambda error: ({"error": str(error)}, 503))

    @api.get("/", defaults={"name": "index.html"})
    @api.get("/page/<name>")
    def page(name: str) -> flask.Response:
        return flask.send_from_directory(_PAGE, name, mimetype=_TYPES.get(Path(name).suffix))

    @api.get("/set")
    def about() -> dict:
        return messages.about(session)

    @api.post("/sync")
    def sync() -> dict:
        """Takes a page's changes, and tells it of all that have been made since it last asked."""
        since, changes = msgspec.structs.astuple(msgspec.json.decode(request.data, type=_Sync))
        for change in changes:
            under_review(change.box)
            if change.after and min(change.after.box[2:4]) <= 0:
                flask.abort(400, "A box must have an area.")
        with session.lock:
            refused = session.decide(changes)
            touched = {*session.history[since:], *(change.box for change in changes)}
            decided = [(box, session.decisions.get(box)) for box in touched]
            reply = {"since": len(session.history), "decided": decided, "refused": refused}
        files.wake()
        return reply | {"progress": messages.progress(session), "problem": files.problem}

    @api.get("/sheet")
    def sheet() -> dict:
        asked = query(_Query)
        boxes, cursor = session.sheet(asked.filter, asked.count, asked.after)
        return {"boxes": [messages.box(session, box) for box in boxes], "cursor": cursor}

    @api.get("/images")
    def images() -> dict:
        filter = query(_Query).filter
        listed = session.images(filter, _IMAGES_LISTED)
        rows = [(image, proposals.images[image].name, count) for image, count in listed]
        return {"images": rows, "matching": session.count(filter)}

    @api.get("/boxes/<int:box>")
    def one_box(box: int) -> dict:
        return messages.box(session, under_review(box))

    @api.get("/boxes/<int:box>/answers")
    def other_answers(box: int) -> list:
        return answers(under_review(box)).tolist()

    @api.get("/boxes/<int:box>/neighbours")
    def neighbours(box: int) -> list:
        return messages.neighbours(session, under_review(box), query(_Nearest).count)

    @api.get("/images/<int:image>.jpg")
    def picture(image: int) -> flask.Response:
        x0, y0, x1, y1, side = msgspec.structs.astuple(query(_Window))
        found = proposals.images[known(image, proposals.images)]
        if not (x0 < x1 <= found.width and y0 < y1 <= found.height):
            flask.abort(400, "The window must lie in the image.")
        jpeg, kept = session.pixels.jpeg(image, (x0, y0, x1, y1), side), "private, max-age=3600"
        return flask.Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": kept})

    app.register_blueprint(api)
    return app


def listen(app: flask.Flask, folder: Path, port: int | None = None) -> BaseWSGIServer:
    """By default a folder gets the same port each time, where the browser may hold unsent work."""

    def on(port: int) -> Any:
        return waitress.create_server(app, host=HOST, port=port, threads=_THREADS, ident="bghr")

    if port is None:
        with contextlib.suppress(OSError):
            return on(_PORTS[zlib.crc32(bytes(folder.resolve())) % len(_PORTS)])
    try:
        return on(port or 0)
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"cannot listen on port {port}: {cause}") from None
