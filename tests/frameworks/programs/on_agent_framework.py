from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient
from chat import INSTRUCTIONS, THREAD, chat, drain, lookup

agent = Agent(OpenAIChatCompletionClient(model="gpt-4o"), INSTRUCTIONS, name="support", tools=[tool(lookup)])
session = agent.create_session(session_id=THREAD)
chat(lambda text: agent.run(text, session=session), lambda text: drain(agent.run(text, session=session, stream=True)))
