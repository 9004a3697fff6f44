"""The proxy's own errors, in the shape that each provider's SDKs can read."""

from aiohttp import web
from msgspec.json import encode

# By status: what Anthropic, Google and AWS call it.
_NAMES = {
    400: ("invalid_request_error", "FAILED_PRECONDITION", "ValidationException"),
    413: ("request_too_large", "INVALID_ARGUMENT", "ValidationException"),
    502: ("api_error", "UNAVAILABLE", "ServiceUnavailableException"),
}


def error_response(api: str, status: int, code: str, message: str) -> web.Response:
    anthropic, google, aws = _NAMES[status]
    message = f"turnmeter: {message}"
    headers = {"turnmeter-error": code} | ({"x-should-retry": "false"} if status < 500 else {})
    body: object
    match api.partition("-")[0]:
        case "anthropic":
            body = {"type": "error", "error": {"type": anthropic, "message": message}}
        case "gemini":
            body = {"error": {"code": status, "message": message, "status": google}}
        case "bedrock":
            body, headers["x-amzn-errortype"] = {"message": message}, aws
        case "ollama":
            body = {"error": message}
        case _:
            body = {"error": {"message": message, "type": code, "param": None, "code": code}}
    return web.Response(status=status, headers=headers, body=encode(body), content_type="application/json")
