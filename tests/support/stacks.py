"""Each stack of libraries as one function that asks the provider once, with whatever retries the stack adds.

Every backoff that can be set is far longer than a test may take, so a stack that sleeps fails.
"""

import asyncio

import anthropic
import openai
import tenacity

from support import scenarios
from support.clients import CLAUDE, GPT, anthropic_client, ask, openai_client
from support.scenarios import MESSAGES, PROMPT

LONG = 600
STACKS = {}


def stack(function):
    STACKS[function.__name__] = function
    return function


def langchain_stack(build):
    """Sync, async and streamed."""

    async def stream(runnable):
        return [each async for each in runnable.astream(MESSAGES)]

    STACKS[build.__name__] = lambda provider: build(provider).invoke(MESSAGES)
    STACKS[build.__name__ + "_async"] = lambda provider: asyncio.run(build(provider).ainvoke(MESSAGES))
    STACKS[build.__name__ + "_stream"] = lambda provider: asyncio.run(stream(build(provider)))


def chat_model(provider, **options):
    import httpx2

    # LangChain shares its default async client between event loops.
    return scenarios.langchain_model(provider.url, http_async_client=httpx2.AsyncClient(verify=False), **options)


def as_state(graph):
    return (lambda messages: {"messages": messages}) | graph


@stack
def openai_sync(provider):
    ask(openai_client(provider))


@stack
def openai_stream(provider):
    list(ask(openai_client(provider), stream=True))


@stack
async def openai_async(provider):
    async with openai_client(provider, openai.AsyncOpenAI) as client:
        await ask(client)


@stack
async def openai_aiohttp(provider):
    async with openai_client(provider, openai.AsyncOpenAI, http_client=openai.DefaultAioHttpClient()) as client:
        await ask(client)


@stack
def anthropic_sync(provider):
    anthropic_client(provider).messages.create(model=CLAUDE, max_tokens=9, messages=MESSAGES)


@stack
def anthropic_without_retries(provider):
    anthropic_client(provider, max_retries=0).messages.create(model=CLAUDE, max_tokens=9, messages=MESSAGES)


@stack
async def anthropic_async_stream(provider):
    async with (
        anthropic_client(provider, anthropic.AsyncAnthropic) as client,
        client.messages.stream(model=CLAUDE, max_tokens=9, messages=MESSAGES) as stream,
    ):
        await stream.get_final_message()


@stack
def google_genai(provider):
    with scenarios.gemini_client(provider.url, retry_options={"initial_delay": LONG}) as client:
        client.models.generate_content(model=scenarios.GEMINI, contents=PROMPT)


@stack
async def google_genai_async(provider):
    client = scenarios.gemini_client(provider.url, retry_options={"initial_delay": LONG})
    async with client.aio as aio:
        await aio.models.generate_content(model=scenarios.GEMINI, contents=PROMPT)


@stack
def boto3(provider):
    scenarios.bedrock_client(provider.url).converse(
        modelId="m", messages=[{"role": "user", "content": [{"text": "hi"}]}]
    )


@stack
def instructor_sync(provider):
    import instructor

    client = instructor.from_openai(openai_client(provider), mode=instructor.Mode.JSON)
    client.create(model=GPT, messages=list(MESSAGES), response_model=scenarios.person_model())


@stack
async def instructor_async(provider):
    import instructor

    async with openai_client(provider, openai.AsyncOpenAI) as sdk:
        client = instructor.from_openai(sdk, mode=instructor.Mode.JSON)
        await client.create(model=GPT, messages=list(MESSAGES), response_model=scenarios.person_model())


def litellm_route(provider, model=f"openai/{GPT}"):
    return {"model": model, "api_key": "key", "api_base": provider.url + ("/v1" if "openai" in model else "")}


@stack
def litellm_retries(provider):
    import litellm

    litellm.completion(messages=MESSAGES, num_retries=2, **litellm_route(provider))


@stack
async def litellm_anthropic_async(provider):
    import litellm

    await litellm.acompletion(messages=MESSAGES, num_retries=2, **litellm_route(provider, f"anthropic/{CLAUDE}"))


def router(provider):
    import litellm

    models = [
        {"model_name": name, "litellm_params": litellm_route(provider, model)}
        for name, model in (("main", f"openai/{GPT}"), ("spare", "openai/gpt-4o"))
    ]
    return litellm.Router(models, fallbacks=[{"main": ["spare"]}], retry_after=LONG)


@stack
def litellm_router(provider):
    router(provider).completion(model="main", messages=MESSAGES)


@stack
async def litellm_router_async(provider):
    await router(provider).acompletion(model="main", messages=MESSAGES)


@langchain_stack
def langchain_model(provider):
    return chat_model(provider)


@langchain_stack
def langchain_with_retry(provider):
    return chat_model(provider, max_retries=0).with_retry(exponential_jitter_params={"initial": LONG})


@langchain_stack
def langchain_fallbacks(provider):
    return chat_model(provider, max_retries=0).with_fallbacks([chat_model(provider).bind(model="gpt-4o")])


@langchain_stack
def langchain_middleware(provider):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelRetryMiddleware

    retries = ModelRetryMiddleware(initial_delay=LONG, max_delay=LONG)
    return as_state(create_agent(chat_model(provider, max_retries=0), middleware=[retries]))


@langchain_stack
def langgraph_retry_policy(provider):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import RetryPolicy

    node = (lambda state: state["messages"]) | chat_model(provider, max_retries=0) | (lambda it: {"messages": [it]})
    policy = RetryPolicy(initial_interval=LONG, max_interval=LONG)
    return as_state(
        StateGraph(MessagesState).add_node("ask", node, retry_policy=policy).add_edge(START, "ask").compile()
    )


def openai_agent(client, name="assistant", **options):
    from agents import Agent, OpenAIResponsesModel

    return Agent(name=name, model=OpenAIResponsesModel(GPT, client), **options)


@stack
async def openai_agents(provider):
    from agents import ModelRetrySettings, ModelSettings, Runner

    retries = ModelRetrySettings(
        max_retries=2, policy=lambda _: True, backoff={"initial_delay": LONG, "max_delay": LONG}
    )
    async with openai_client(provider, openai.AsyncOpenAI, max_retries=0) as client:
        await Runner.run(openai_agent(client, model_settings=ModelSettings(retry=retries)), PROMPT)


@stack
async def openai_agents_stream(provider):
    from agents import Runner

    async with openai_client(provider, openai.AsyncOpenAI) as client:
        async for _ in Runner.run_streamed(openai_agent(client), PROMPT).stream_events():
            pass


@stack
async def pydantic_ai(provider):
    from pydantic_ai import Agent

    await Agent(scenarios.pydantic_ai_model(provider.url)).run(PROMPT)


@stack
async def pydantic_ai_stream(provider):
    from pydantic_ai import Agent

    async with Agent(scenarios.pydantic_ai_model(provider.url)).run_stream(PROMPT) as result:
        await result.get_output()


@stack
@tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_fixed(LONG))
def own_tenacity_loop(provider):
    ask(openai_client(provider, max_retries=0))


@stack
async def own_stamina_loop(provider):
    import stamina

    async with openai_client(provider, openai.AsyncOpenAI, max_retries=0) as client:
        async for attempt in stamina.retry_context(on=Exception, timeout=None, wait_initial=LONG, wait_max=LONG):
            with attempt:
                await ask(client)


def run(name, provider):
    if asyncio.iscoroutine(outcome := STACKS[name](provider)):
        asyncio.run(outcome)
