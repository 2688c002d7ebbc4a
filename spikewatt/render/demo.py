"""The live demo's server. docs/study.md describes its requests."""

import asyncio
import contextlib
import gc
import ipaddress
import secrets
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from spikewatt.data.corruptions import CLEAN, Condition
from spikewatt.errors import UserError, blame
from spikewatt.render import html
from spikewatt.studies.pair import showing
from spikewatt.studies.pair.contestants import Contest

_LISTED = 2000  # recordings in the page's menu
_ASKED = ("sample", "corruption", "severity", "hold", "pair", "key")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_for(host: str, given: str | None) -> str | None:
    """Any address but loopback gets a key, even where none is given."""
    return given or (None if _is_loopback(host) else secrets.token_urlsafe(18))


def _pick(request: Request, name: str, allowed: Any, words: str = "") -> Any:
    """The first of what is `allowed` is the default."""
    if (text := request.query_params.get(name)) is None:
        return allowed[0]
    with contextlib.suppress(ValueError):
        if (value := type(allowed[0])(text)) in allowed:
            return value
    raise HTTPException(
        400, f"{name} is {text[:40]!r}. Give {words or 'one of ' + ', '.join(map(str, allowed))}."
    )


def _asked(request: Request, contest: Contest) -> tuple[int, Condition, int]:
    if unknown := [name for name in request.query_params if name not in _ASKED]:
        raise HTTPException(400, f"There is no parameter {unknown[0][:40]!r}. Use {', '.join(_ASKED)}.")
    own = contest.conditions
    for name, kind in (("corruption", str), ("severity", float), ("hold", int)):
        value = _pick(request, name, list(dict.fromkeys(kind(getattr(x, name)) for x in own)))
        own = [x for x in own if getattr(x, name) == value]
    sample, pair = (
        _pick(request, name, range(count), f"a number from 0 to {count - 1}")
        for name, count in (("sample", len(contest.samples)), ("pair", len(contest.pairs)))
    )
    return sample, own[0], pair


def _options(contest: Contest) -> dict[str, Any]:
    samples = contest.samples
    return {
        "data": samples.name,
        "notes": contest.notes,
        "classes": showing.classes(contest),
        "samples": len(samples),
        "labels": [
            None if samples.labels is None else int(samples.labels[x]) for x in samples.indices[:_LISTED]
        ],
        "pairs": [[model.path for model in pair] for pair in contest.pairs],
        "conditions": [x.columns for x in contest.conditions],
    }


def application(contest: Contest, key: str | None) -> Starlette:
    runners = [model.runner for pair in contest.pairs for model in pair]
    threads = ThreadPoolExecutor(
        runners[0].pool.slots if all(x.job.executor.parallel for x in runners) else 1
    )
    options = _options(contest)
    text = html.template("demo.html").render(
        title=" against ".join(contest.names) + ", live", options=options
    )
    threads.submit(
        showing.shown, contest, 0, CLEAN, 0
    ).result()  # so that the first request is as fast as any

    def guarded(answer: Callable[[Request], Response]) -> Callable[[Request], Any]:
        async def handle(request: Request) -> Response:
            given = request.query_params.get("key") or request.headers.get("authorization", "").removeprefix(
                "Bearer "
            )
            if key and not secrets.compare_digest(given.encode(), key.encode()):
                raise HTTPException(401, "This demo needs its key. Open the address that the server printed.")
            host = request.headers.get("host", "")
            if not key and not _is_loopback(
                (host if host.endswith("]") else host.rsplit(":", 1)[0]).strip("[]")
            ):
                raise HTTPException(
                    403, "With no key, this demo answers only as localhost."
                )  # against DNS rebinding
            try:
                response = await asyncio.wrap_future(threads.submit(answer, request))
            except UserError as error:
                raise HTTPException(422, str(error)) from None
            response.headers.update(_HEADERS)
            return response

        return handle

    def refused(_: Request, error: Any) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/", guarded(lambda _: HTMLResponse(text))),
        Route("/api/options", guarded(lambda _: JSONResponse(options))),
        Route(
            "/api/answer",
            guarded(lambda request: JSONResponse(showing.shown(contest, *_asked(request, contest)))),
        ),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refused})


@contextlib.contextmanager
def listening(host: str, port: int) -> Iterator[socket.socket]:
    with blame(f"Cannot listen on {host}, port {port}", "Give another --host or --port."):
        own = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with own:
        yield own


def serve(contest: Contest, listener: socket.socket, key: str | None, report: Callable[[str], None]) -> None:
    host, port = listener.getsockname()[:2]
    key = key_for(host, key)
    config = uvicorn.Config(application(contest, key), log_level="error", access_log=False, ws="none")
    report(
        f"Open http://{f'[{host}]' if ':' in host else host}:{port}/{f'?key={quote(key)}' if key else ''} "
        "and stop with Ctrl-C."
    )
    gc.freeze()  # or a pass over all that torch has loaded would stall an answer now and then
    uvicorn.Server(config).run([listener])
