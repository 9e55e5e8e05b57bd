"""The middleware that every request passes first. It applies the rules of access and the limits on size."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from htc_gym.server import limits
from htc_gym.server.access import Access

_RESPONSE_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, received = Headers(scope=scope), 0
        kind, limit = ("file", limits.UPLOAD_BYTES) if scope["path"] == "/v1/jobs" else ("body", limits.BODY_BYTES)
        too_large = 413, f"the {kind} is larger than {limit:,} bytes, which is the limit"

        async def receive_within_limit() -> Message:
            """A body that comes in chunks does not state its length."""
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(*too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        refusal = self._access.refusal(scope["method"], scope["path"], headers)
        if refusal is None and int(headers.get("content-length", 0)) > limit:
            refusal = too_large
        if refusal is None:
            return await self._app(scope, receive_within_limit, send_with_headers)
        status, reason = refusal
        response = JSONResponse({"detail": reason}, status, {"www-authenticate": "Bearer"} if status == 401 else None)
        await response(scope, receive, send_with_headers)
