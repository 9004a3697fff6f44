from agno.agent import Agent
from agno.models.openai import OpenAIChat
from chat import INSTRUCTIONS, THREAD, chat, drain, lookup

agent = Agent(name="support", instructions=INSTRUCTIONS, model=OpenAIChat(id="gpt-4o"), tools=[lookup], telemetry=False)
chat(
    lambda text: agent.run(text, session_id=THREAD),
    lambda text: drain(agent.arun(text, session_id=THREAD, stream=True)),
)
