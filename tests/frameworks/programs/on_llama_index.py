from chat import INSTRUCTIONS, chat, drain, lookup
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

agent = FunctionAgent(name="support", system_prompt=INSTRUCTIONS, llm=OpenAI(model="gpt-4o"), tools=[lookup])
context = Context(agent)


async def ask(text):
    await agent.run(text, ctx=context)


async def stream(text):
    handler = agent.run(text, ctx=context)
    await drain(handler.stream_events())
    await handler


chat(ask, stream)
