// The tool loop of the JavaScript peers and of `direct`. The model client is bare node:http, the cheapest that a peer could use.
const { events, json } = require('./http');

/** @param {string} name @param {string} description @param {string[]} fields */
function tool(name, description, fields) {
  const properties = Object.fromEntries(fields.map((field) => [field, { type: 'string' }]));
  return {
    type: 'function',
    function: { name, description, parameters: { type: 'object', properties, required: fields } },
  };
}
const LOOKUP = [tool('lookup', 'Look up a key.', ['key'])];
const CALL_AGENT = [tool('call-agent', 'Ask another agent.', ['agent', 'message'])];

function merge(message, delta) {
  message.content += delta.content ?? '';
  for (const { index, id, function: part } of delta.tool_calls ?? []) {
    message.tool_calls ??= [];
    message.tool_calls[index] ??= { id, type: 'function', function: { name: part.name, arguments: '' } };
    message.tool_calls[index].function.arguments += part.arguments ?? '';
  }
}

/**
 * @typedef {object} Means
 * @property {<T>(name: string, action: () => Promise<T>) => Promise<T>} step Runs an action and persists its result.
 * @property {object[]} [messages] The conversation so far. The turn is added to it.
 * @property {(text: string) => Promise<string>} [delegate] Asks the clerk. With it, the agent has no other tool.
 * @property {(text: string) => void} [onText]
 */

/**
 * @param {string} mockUrl
 * @returns {(text: string, means: Means) => Promise<string>}
 */
function agent(mockUrl) {
  async function model(messages, tools, onText) {
    const message = { role: 'assistant', content: '' };
    await events(`${mockUrl}/v1/chat/completions`, { model: 'mock', stream: true, messages, tools }, {}, (chunk) => {
      const delta = chunk.choices[0]?.delta ?? {};
      merge(message, delta);
      if (delta.content) onText?.(delta.content);
    });
    return message;
  }

  return async (text, { step, messages = [], delegate, onText }) => {
    messages.push({ role: 'user', content: text });
    for (let round = 0; round < 8; round++) {
      const reply = await step('model', () => model(messages, delegate ? CALL_AGENT : LOOKUP, onText));
      messages.push(reply);
      if (!reply.tool_calls) return reply.content;
      for (const call of reply.tool_calls) {
        const input = JSON.parse(call.function.arguments);
        const result = await (delegate?.(input.message) ?? step('lookup', () => json(`${mockUrl}/tool/lookup`, input)));
        messages.push({ role: 'tool', tool_call_id: call.id, content: JSON.stringify(result) });
      }
    }
    throw new Error('too many rounds');
  };
}

module.exports = { agent };
