from chat import INSTRUCTIONS, THREAD, chat, drain, lookup
from google.adk.agents import Agent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai.types import UserContent

agent = Agent(name="support", instruction=INSTRUCTIONS, model="gemini-2.5-flash", tools=[lookup])
runner = Runner(agent=agent, app_name="shop", session_service=InMemorySessionService(), auto_create_session=True)
who = {"user_id": "PLANTED_user", "session_id": THREAD}
chat(
    lambda text: list(runner.run(**who, new_message=UserContent(text))),
    lambda text: drain(runner.run_async(**who, new_message=UserContent(text))),
)
