"""A support agent on the real openai SDK. It knows nothing of turnmeter, and looks like it asks once.

turnmeter run -- python examples/hidden_calls/agent.py
turnmeter show
"""

import json
import time

from openai import OpenAI
from pydantic import BaseModel, ValidationError
from scripted_provider import serve

SYSTEM = "You answer questions about orders. Reply as JSON with order_id, status and days_left. " * 6
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"{verb}_{noun}",
            "description": f"{verb.title()} the customer's {noun}. Use it only when the customer asks about {noun}.",
            "parameters": {"type": "object", "properties": {"customer_id": {"type": "string"}}},
        },
    }
    for verb in ("search", "update", "cancel")
    for noun in ("orders", "returns", "invoices", "subscriptions")
]


class Answer(BaseModel):
    order_id: str
    status: str
    days_left: int


def search_orders(customer_id: str) -> str:
    time.sleep(0.2)
    return json.dumps([{"order_id": f"A-{n}", "customer_id": customer_id, "status": "shipped"} for n in range(20)])


def answer(client: OpenAI, question: str) -> Answer:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS).choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls or ():
            result = search_orders(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not reply.tool_calls:
            try:
                return Answer.model_validate_json(reply.content)
            except ValidationError as error:
                messages.append({"role": "user", "content": f"{error}\nPlease correct it."})


if __name__ == "__main__":
    print("The provider is scripted and local: its replies and token counts are made up.")
    print(answer(OpenAI(base_url=serve(), api_key="not-needed"), "Where is my last order?"))
