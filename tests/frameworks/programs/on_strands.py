from chat import INSTRUCTIONS, chat, drain, lookup
from strands import Agent, tool
from strands.models.openai import OpenAIModel

model = OpenAIModel(model_id="gpt-4o")
agent = Agent(model, name="support", system_prompt=INSTRUCTIONS, tools=[tool(lookup)], callback_handler=None)
chat(agent, lambda text: drain(agent.stream_async(text)))
