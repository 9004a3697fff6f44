from chat import INSTRUCTIONS, talk
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

model = LitellmModel(model_name="openai/gpt-4o")
agent = DefaultAgent(model, LocalEnvironment(), system_template=INSTRUCTIONS, instance_template="{{task}}")
talk(agent.run, agent.run)
