from chat import INSTRUCTIONS, chat, lookup
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool

agent = Agent(chat_generator=OpenAIChatGenerator(model="gpt-4o"), system_prompt=INSTRUCTIONS, tools=[tool(lookup)])
history = []


def ask(text):
    history.append(ChatMessage.from_user(text))
    history[:] = agent.run(messages=history)["messages"][1:]


async def stream(text):
    history.append(ChatMessage.from_user(text))
    history[:] = (await agent.run_async(messages=history))["messages"][1:]


chat(ask, stream)
