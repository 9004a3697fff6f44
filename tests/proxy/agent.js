// Asks each argument as a question of its own, side by side, and runs tools until the model answers.
import OpenAI from "openai";

const client = new OpenAI();
const tools = [{ type: "function", function: { name: "lookup", parameters: { type: "object" } } }];

async function answer(question) {
  const messages = [{ role: "user", content: question }];
  for (;;) {
    const request = { model: "gpt-4o-mini", messages, tools };
    const completion = process.env.STREAM
      ? await client.chat.completions.stream(request).finalChatCompletion()
      : await client.chat.completions.create(request);
    const { message } = completion.choices[0];
    if (!message.tool_calls?.length) return message.content;
    messages.push(message, ...message.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: id })));
  }
}

try {
  console.log((await Promise.all(process.argv.slice(2).map(answer))).join("\n"));
} catch (error) {
  console.log(error.constructor.name, error.status, error.code);
  process.exitCode = 3;
}
