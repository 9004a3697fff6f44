from chat import INSTRUCTIONS, chat, lookup
from crewai import Agent, Crew, Task
from crewai.tools import tool


def guard(output):
    return (False, "PLANTED_feedback was said") if output.raw == "Rejected." else (True, output.raw)


def crew(text, stream=False):
    agent = Agent(role="support", goal="Help", backstory=INSTRUCTIONS, tools=[tool(lookup)], llm="openai/gpt-4o")
    task = Task(description=text, expected_output="An answer", agent=agent, guardrail=guard)
    return Crew(agents=[agent], tasks=[task], stream=stream)


chat(lambda text: crew(text).kickoff(), lambda text: list(crew(text, stream=True).kickoff()))
