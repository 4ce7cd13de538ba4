"""The dashboard's files. They hold no data: the page reads the usage API with its visitor's key.

Start at app.js. Each file of views/ loads and draws one view, from the pieces in parts/.
"""

from pathlib import Path

from aiohttp import web

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # With no policy allowed, no string can become markup.
)
HEADERS = {
    "content-security-policy": "; ".join(POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def add_routes(app: web.Application) -> None:
    folder = Path(__file__).parent
    paths = [path for path in folder.rglob("*") if path.suffix in TYPES]
    files = {path.relative_to(folder).as_posix(): (path.read_bytes(), TYPES[path.suffix]) for path in paths}

    async def send(request: web.Request) -> web.Response:
        name = request.match_info.get("name") or "index.html"
        if name not in files:
            raise web.HTTPNotFound
        body, kind = files[name]
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=HEADERS)

    app.add_routes([web.get("/dashboard", send), web.get("/dashboard/{name:.*}", send)])
