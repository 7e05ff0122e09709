// The tool loop of the JavaScript peers and of `direct`. The model client is bare node:http, the
// cheapest a peer could use; BENCH_CLIENT=openai swaps in the official SDK.
const { json, request } = require('./http');

const parameters = { type: 'object', properties: { key: { type: 'string' } }, required: ['key'] };
const tools = [{ type: 'function', function: { name: 'lookup', description: 'Look up a key.', parameters } }];

function merge(message, chunk) {
  const delta = chunk.choices[0]?.delta ?? {};
  message.content += delta.content ?? '';
  for (const part of delta.tool_calls ?? []) {
    const {
      index,
      id,
      function: { name },
    } = part;
    message.tool_calls ??= [];
    message.tool_calls[index] ??= { id, type: 'function', function: { name, arguments: '' } };
    message.tool_calls[index].function.arguments += part.function.arguments ?? '';
  }
}

/** Returns `(step, text) => answer`, where `step(name, action)` runs an action and persists its result. */
function agent(mockUrl) {
  const sdk =
    process.env.BENCH_CLIENT === 'openai' &&
    new (require('openai').OpenAI)({ baseURL: `${mockUrl}/v1`, apiKey: 'mock' });

  async function model(messages) {
    const body = { model: 'mock', stream: true, messages, tools };
    const message = { role: 'assistant', content: '' };
    if (sdk) {
      for await (const chunk of await sdk.chat.completions.create(body)) merge(message, chunk);
    } else {
      const events = (await request(`${mockUrl}/v1/chat/completions`, body)).split('\n\n');
      for (const event of events) if (event.startsWith('data: {')) merge(message, JSON.parse(event.slice(6)));
    }
    return message;
  }

  return async (step, text) => {
    const messages = [{ role: 'user', content: text }];
    for (let round = 0; round < 8; round++) {
      const reply = await step('model', () => model(messages));
      if (!reply.tool_calls) return reply.content;
      messages.push(reply);
      for (const call of reply.tool_calls) {
        const result = await step('lookup', () => json(`${mockUrl}/tool/lookup`, JSON.parse(call.function.arguments)));
        messages.push({ role: 'tool', tool_call_id: call.id, content: JSON.stringify(result) });
      }
    }
    throw new Error('too many rounds');
  };
}

module.exports = { agent };
