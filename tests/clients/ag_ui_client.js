// The official AG-UI client, which checks each event and their order. Arguments: URL TOKEN.
const assert = require('node:assert/strict');
const { HttpAgent } = require('@ag-ui/client');

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { authorization: `Bearer ${token}` } });

async function run(message, parameters = {}) {
  const types = [];
  if (message) agent.addMessage({ id: `m${agent.messages.length}`, ...message });
  const { newMessages } = await agent.runAgent(parameters, { onEvent: ({ event }) => void types.push(event.type) });
  return { types, last: newMessages.at(-1) };
}

const ask = (content, parameters) => run({ role: 'user', content }, parameters);
const resume = (payload) =>
  run(null, { resume: [{ interruptId: agent.pendingInterrupts[0].id, status: 'resolved', payload }] });

async function main() {
  const { types, last } = await ask('call charge {}');
  assert.equal(last.content, '[done]');
  assert.deepEqual([types[0], types[1], types.at(-1)], ['RUN_STARTED', 'STEP_STARTED', 'RUN_FINISHED']);

  await ask('call refund {}');
  assert.equal(agent.pendingInterrupts[0].reason, 'approval');
  assert.equal((await resume({ approved: true })).last.content, '[done]');

  await ask('call ask-user {"question": "Which?"}');
  assert.equal((await resume('That one')).last.content, '[That one]');

  const tools = [{ name: 'paint', description: 'Paints the page.', parameters: { type: 'object' } }];
  const [call] = (await ask('call page__paint {"colour": "red"}', { tools })).last.toolCalls;
  assert.deepEqual(call.function, { name: 'paint', arguments: '{"colour":"red"}' });
  assert.equal(
    (await run({ role: 'tool', toolCallId: call.id, content: 'It is red.' }, { tools })).last.content,
    '[It is red.]',
  );
}

main();
