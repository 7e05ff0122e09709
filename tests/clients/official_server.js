// An agent on the official SDK's server. It prints its URL and its gRPC origin, and then each cancel.
// Under /BINDING-VERSION there is a card with only that interface.

const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { promisify } = require('node:util');
const sdk = require('@a2a-js/sdk');
const { LegacyA2AService, legacyGrpcService } = require('@a2a-js/sdk/compat/v0_3/server/grpc');
const server = require('@a2a-js/sdk/server');
const { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } = require('@a2a-js/sdk/server/express');
const { A2AService, grpcService } = require('@a2a-js/sdk/server/grpc');
const grpc = require('@grpc/grpc-js');
const express = require('express');

const { AgentEvent } = server;
const say = (text) => ({ messageId: randomUUID(), role: 'ROLE_AGENT', parts: [{ text }] });
const [contexts, pushed] = [new Map(), new Set()];

function setStatus(bus, taskId, state, text) {
  const status = { state: `TASK_STATE_${state}`, message: text && say(text) };
  const update = sdk.TaskStatusUpdateEvent.fromJSON({ taskId, contextId: contexts.get(taskId), status });
  bus.publish(AgentEvent.statusUpdate(update));
}

const agent = {
  async execute({ userMessage, taskId, contextId, task }, bus) {
    const text = userMessage.parts[0].content.value;
    if (text === 'briefly') return bus.publish(AgentEvent.message(sdk.Message.fromJSON(say('only a message'))));
    contexts.set(taskId, contextId);
    const status = { state: 'TASK_STATE_SUBMITTED' };
    bus.publish(AgentEvent.task(task ?? sdk.Task.fromJSON({ id: taskId, contextId, status })));
    setStatus(bus, taskId, 'WORKING');
    if (text === 'question') return setStatus(bus, taskId, 'INPUT_REQUIRED', 'Which?');
    if (text === 'fail') return setStatus(bus, taskId, 'FAILED', 'Out of stock.');
    while (text === 'forever' || (text === 'pushed' && !pushed.has(taskId))) await sleep(50);
    for (const [piece, append] of [
      ['got ', false],
      [text, true],
    ]) {
      const artifact = { artifactId: 'a', parts: [{ text: piece }] };
      const chunk = sdk.TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, append, lastChunk: append });
      bus.publish(AgentEvent.artifactUpdate(chunk));
    }
    setStatus(bus, taskId, 'COMPLETED');
  },

  async cancelTask(taskId, bus) {
    console.log('canceled');
    setStatus(bus, taskId, 'CANCELED');
  },
};

class Webhooks extends server.InMemoryPushNotificationStore {
  async save(taskId, ...rest) {
    await super.save(taskId, ...rest);
    pushed.add(taskId);
  }
}

const card = (supportedInterfaces) =>
  sdk.AgentCard.fromJSON({
    name: 'depot',
    description: 'Knows the stock.',
    version: '1',
    supportedInterfaces,
    capabilities: { streaming: true, pushNotifications: true },
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
    skills: [{ id: 'count', name: 'Count', description: 'Counts crates.', tags: ['stock'] }],
  });

async function main() {
  const [app, rpc] = [express(), new grpc.Server()];
  const listener = app.listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const port = await promisify(rpc.bindAsync.bind(rpc))('127.0.0.1:0', grpc.ServerCredentials.createInsecure());
  const [url, target] = [`http://127.0.0.1:${listener.address().port}`, `127.0.0.1:${port}`];
  const bindings = { jsonrpc: ['JSONRPC', `${url}/rpc`], rest: ['HTTP+JSON', `${url}/rest`], grpc: ['GRPC', target] };
  const legacyCompat = { enabled: true };
  const interfaces = [];
  for (const [name, [protocolBinding, at]] of Object.entries(bindings)) {
    for (const protocolVersion of ['1.0', '0.3']) {
      const only = { url: at, protocolBinding, protocolVersion };
      const path = `/${name}-${protocolVersion.replace('.', '')}/.well-known/agent-card.json`;
      app.use(path, agentCardHandler({ agentCardProvider: async () => card([only]), legacyCompat }));
      interfaces.push(only);
    }
  }
  const [tasks, webhooks] = [new server.InMemoryTaskStore(), new Webhooks()];
  const sender = new server.DefaultPushNotificationSender(webhooks);
  const requestHandler = new server.DefaultRequestHandler(card(interfaces), tasks, agent, undefined, webhooks, sender);
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat };
  app.use('/rpc', jsonRpcHandler(options));
  app.use('/rest', restHandler(options));
  rpc.addService(A2AService, grpcService(options));
  rpc.addService(LegacyA2AService, legacyGrpcService(options));
  console.log(url, `http://${target}`);
}

// The SDK logs each push.
console.info = () => {};
main();
