// agent-native's own client, against a server whose model is the tests' fake. Arguments: PACKAGE URL.

const assert = require('node:assert/strict');
const { pathToFileURL } = require('node:url');

const [folder, url] = process.argv.slice(2);
const message = (text) => ({ role: 'user', parts: [{ type: 'text', text }] });
const said = (task) => task.status.message.parts.find((part) => part.type === 'text').text;

async function main() {
  process.env.AGENT_NATIVE_A2A_ALLOWED_ORIGINS = url;
  const { A2AClient, callAgent, signA2AToken } = await import(pathToFileURL(`${folder}/dist/a2a/client.js`));
  const quickly = { pollIntervalMs: 20 };
  assert.equal(await callAgent(url, 'ask shop call charge', { userEmail: 'ana@example.com', ...quickly }), '[[done]]');

  const long = await callAgent(url, '😀'.repeat(20_000), { userEmail: 'ana@example.com', ...quickly });
  assert.match(long, /^echo: 😀{16000,}\n\n\[This is cut short/u);

  const token = await signA2AToken('ana@example.com', undefined, undefined, { audience: `${url}/apps/shop` });
  const client = new A2AClient(`${url}/apps/shop`, token);
  const skill = (await client.getAgentCard({ token })).skills.find(({ id }) => id === 'find');
  assert.deepEqual([skill.readOnly, skill.inputSchema.required], [true, ['n']]);

  const keyed = { idempotencyKey: 'once', contextId: 'thread', metadata: { googleToken: 'a-live-credential' } };
  const task = await client.sendAndWait(message('hi'), { ...keyed, ...quickly });
  assert.deepEqual([said(task), task.contextId], ['echo: hi', 'thread']);
  assert.equal((await client.sendAndWait(message('hi'), keyed)).id, task.id);

  const tasks = [];
  for await (const item of client.stream(message('call charge'))) tasks.push(item);
  assert.ok(tasks.every(({ id }) => id === tasks[0].id));
  assert.deepEqual([tasks.at(-1).status.state, said(tasks.at(-1))], ['completed', '[done]']);

  const approvedActions = [{ tool: 'refund', input: { note: 'none' } }];
  assert.equal((await client.send(message('call refund'), { approvedActions })).status.state, 'input-required');

  assert.deepEqual(await client.invokeAction('find', { n: 7 }), {
    action: 'find',
    status: 'completed',
    output: '{"n":7}',
  });
  await assert.rejects(client.invokeAction('charge'), /only readOnly/);
}

main();
