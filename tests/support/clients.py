"""Every hooked HTTP library as one function: send a body, and return the status and the bytes that came back."""

import asyncio
import json

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import requests
import urllib3

GPT, CLAUDE = "gpt-4o-mini", "claude-haiku-4-5"


def user(text):
    return {"role": "user", "content": text}


def chat_body(text="hello", **fields):
    return json.dumps({"model": GPT, "messages": [user(text)], **fields}).encode()


def openai_client(provider, kind=openai.OpenAI, **options):
    return kind(base_url=provider.url + "/v1", api_key="key", **options)


def anthropic_client(provider, kind=anthropic.Anthropic, **options):
    return kind(base_url=provider.url, api_key="key", **options)


def ask(client, text="hello", **fields):
    return client.chat.completions.create(**{"model": GPT, "messages": [user(text)], **fields})


def _httpx(library):
    def send(url, body, timeout=10):
        with library.Client(timeout=timeout, verify=False) as client:
            response = client.post(url, content=body)
        return response.status_code, response.content

    return send


def _async_httpx(library):
    async def send(url, body, timeout):
        async with library.AsyncClient(timeout=timeout, verify=False) as client:
            response = await client.post(url, content=body)
        return response.status_code, response.content

    return lambda url, body, timeout=10: asyncio.run(send(url, body, timeout))


async def _aiohttp(url, body, timeout):
    limit = aiohttp.ClientTimeout(total=timeout)
    async with aiohttp.ClientSession(timeout=limit) as session, session.post(url, data=body) as response:
        return response.status, await response.read()


def _requests(url, body, timeout=10):
    response = requests.post(url, data=body, timeout=timeout)
    return response.status_code, response.content


def _urllib3(url, body, timeout=10):
    response = urllib3.request("POST", url, body=body, timeout=timeout, retries=False, preload_content=False)
    return response.status, b"".join(response.stream(decode_content=True))


SENDERS = {
    "httpx2": _httpx(httpx2),
    "httpx2-async": _async_httpx(httpx2),
    "httpx": _httpx(httpx),
    "httpx-async": _async_httpx(httpx),
    "aiohttp": lambda url, body, timeout=10: asyncio.run(_aiohttp(url, body, timeout)),
    "requests": _requests,
    "urllib3": _urllib3,
}
