// The official A2A client, on each interface of a server whose model is the tests' fake.
// Arguments: URL TOKEN WEBHOOK. It prints each interface that has passed.

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const sdk = require('@a2a-js/sdk');
const clients = require('@a2a-js/sdk/client');
const { GrpcTransportFactory } = require('@a2a-js/sdk/client/grpc');

const [url, token, webhook] = process.argv.slice(2);
const as = { serviceParameters: { authorization: `Bearer ${token}` } };
const { TaskState } = sdk;
const legacyCompat = { enabled: true };
const factory = new clients.ClientFactory({
  transports: [clients.JsonRpcTransportFactory, clients.RestTransportFactory, GrpcTransportFactory].map(
    (Factory) => new Factory({ legacyCompat }),
  ),
});

const request = (parts, ids) =>
  sdk.SendMessageRequest.fromJSON({
    message: {
      messageId: randomUUID(),
      role: 'ROLE_USER',
      parts: typeof parts === 'string' ? [{ text: parts }] : parts,
      ...ids,
    },
  });
const content = (artifact) => artifact.parts[0].content.value;
const ofKind = (items, kind) => items.filter((item) => item.$case === kind).map((item) => item.value);

async function all(stream) {
  const items = [];
  for await (const item of stream) items.push(item.payload);
  return items;
}

async function sends(client, isCurrent) {
  const task = await client.sendMessage(request('ask shop call charge'), as);
  assert.equal(task.status.state, TaskState.TASK_STATE_COMPLETED);
  assert.equal(content(task.artifacts[0]), '[[done]]');
  const read = await client.getTask({ tenant: '', id: task.id, historyLength: 1 }, as);
  assert.deepEqual([read.artifacts, read.history.length], [task.artifacts, 1]);
  if (isCurrent) {
    const page = await client.listTasks(sdk.ListTasksRequest.fromJSON({ contextId: task.contextId }), as);
    assert.deepEqual([page.tasks.map(({ id }) => id), page.totalSize], [[task.id], 1]);
  }
  await assert.rejects(client.getTask({ tenant: '', id: 'unknown' }, as), { name: 'TaskNotFoundError' });
  await assert.rejects(client.cancelTask({ tenant: '', id: task.id }, as), { name: 'TaskNotCancelableError' });

  const csv = { raw: Buffer.from('a,b').toString('base64'), mediaType: 'text/csv' };
  const echo = await client.sendMessage(request([{ data: { order: 1042 } }, csv]), as);
  assert.equal(content(echo.artifacts[0]), 'echo: {"order":1042}\n\na,b');
}

async function streams(client) {
  const items = await all(client.sendMessageStream(request('ask shop call report'), as));
  assert.equal(items[0].$case, 'task');
  const chunks = (id) => ofKind(items, 'artifactUpdate').filter(({ artifact }) => artifact.artifactId === id);
  assert.ok(chunks('answer').length > 1 && chunks('file-1').length > 1 && chunks('file-1').at(-1).lastChunk);
  const file = Buffer.concat(chunks('file-1').map(({ artifact }) => content(artifact)));
  assert.equal(file.toString(), 'é'.repeat(150_000));
  assert.equal(items.at(-1).value.status.state, TaskState.TASK_STATE_COMPLETED);
}

async function pushes(client, taskId, name) {
  for (const id of ['dropped', 'kept']) {
    const authentication = { scheme: 'Bearer', credentials: 'for-the-webhook' };
    const config = { tenant: '', taskId, id, url: `${webhook}/${id}`, token: name, authentication };
    assert.equal((await client.createTaskPushNotificationConfig(config, as)).id, id);
  }
  await client.deleteTaskPushNotificationConfig({ tenant: '', taskId, id: 'dropped' }, as);
  const kept = await client.getTaskPushNotificationConfig({ tenant: '', taskId, id: 'kept' }, as);
  assert.deepEqual([kept.taskId, kept.url], [taskId, `${webhook}/kept`]);
  const listing = sdk.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId });
  assert.deepEqual((await client.listTaskPushNotificationConfig(listing, as)).configs, [kept]);
}

async function cancels(client, name) {
  const stream = client.sendMessageStream(request('ask shop call slow-charge'), as);
  const { id } = (await stream.next()).value.payload.value;
  while (!JSON.stringify(await stream.next()).includes('slow-charge {}'));
  const subscription = client.resubscribeTask({ tenant: '', id }, as);
  assert.equal((await subscription.next()).value.payload.value.status.state, TaskState.TASK_STATE_WORKING);
  await pushes(client, id, name);

  assert.equal((await client.cancelTask({ tenant: '', id }, as)).status.state, TaskState.TASK_STATE_CANCELED);
  for (const listener of [stream, subscription]) {
    assert.equal((await all(listener)).at(-1).value.status.state, TaskState.TASK_STATE_CANCELED);
  }
}

async function answers(client) {
  const asked = await client.sendMessage(request('ask shop call ask-user {"question": "Which?"}'), as);
  assert.equal(asked.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
  const task = await client.sendMessage(request('red', { taskId: asked.id }), as);
  assert.deepEqual([task.id, content(task.artifacts[0])], [asked.id, '[[red]]']);
}

async function main() {
  const card = await new clients.DefaultAgentCardResolver().resolve(url);
  const { keys } = await (await fetch(`${url}/.well-known/jwks.json`)).json();
  // As it was sent: the SDK loses the security schemes of a card that it has parsed before it verifies.
  const sent = await (await fetch(`${url}/.well-known/agent-card.json`)).json();
  await sdk.verifyAgentCardSignature(async (kid) => keys.find((key) => key.kid === kid))(sent);

  for (const only of card.supportedInterfaces) {
    const name = `${only.protocolBinding} ${only.protocolVersion}`;
    const client = await factory.createFromAgentCard({ ...card, supportedInterfaces: [only] });
    await sends(client, only.protocolVersion === '1.0');
    await streams(client);
    await cancels(client, name);
    await answers(client);
    assert.equal((await client.getAgentCard(as)).skills[0].name, 'shop');
    console.log(name);
  }

  // As a client that knows only 0.3 reads it.
  const { parseLegacyAgentCard } = require('@a2a-js/sdk/compat/v0_3/client');
  const { supportedInterfaces: _, ...legacy } = sent;
  await sends(await factory.createFromAgentCard(parseLegacyAgentCard(legacy)), false);
}

main().then(() => process.exit(0));
