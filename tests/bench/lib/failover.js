// Two nodes, of which one is killed or stopped with turns in flight.
//   node failover.js PROGRAM FOLDER DATABASE_URL NATS_URL [TURNS]
const assert = require('node:assert');
const { spawn } = require('node:child_process');
const { randomUUID } = require('node:crypto');
const { EventEmitter, once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const { createInterface } = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { readText, request, sendJson } = require('./http');

const [program, folder, database, nats, turns = '100'] = process.argv.slice(2);
const TURNS = Number(turns);
const ROUNDS = 5;
const HEADERS = { authorization: 'Bearer token', 'a2a-version': '1.0' };
const gate = new EventEmitter().setMaxListeners(0);
const seen = { held: 0, actions: 0, answers: 0, lastAnswerAt: 0 };
let holds = '';

/**
 * The model and the action, under a path that names the node. The leaving node's calls of one kind are held.
 * @param {http.IncomingMessage} req
 * @param {http.ServerResponse} res
 */
async function mock(req, res) {
  const body = JSON.parse(await readText(req));
  const kind = body.messages ? 'model' : 'action';
  if (req.url.startsWith('/leaving') && holds === kind) {
    seen.held += 1;
    await once(gate, 'open');
  }
  if (kind === 'action') {
    seen.actions += 1;
    sendJson(res, 200, 'done');
    return;
  }
  const result = body.messages.find((message) => message.role === 'tool');
  if (result) Object.assign(seen, { answers: seen.answers + 1, lastAnswerAt: performance.now() });
  const call = { index: 0, id: 'call', type: 'function', function: { name: 'lookup', arguments: '{"key":"k"}' } };
  const delta = result ? { content: result.content } : { tool_calls: [call] };
  const chunk = { choices: [{ delta, finish_reason: result ? 'stop' : 'tool_calls' }] };
  res.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
}

/**
 * @param {string} mockUrl
 * @returns {Promise<{process: import('node:child_process').ChildProcess, url: string}>}
 */
async function serve(mockUrl) {
  const env = { DATABASE_URL: database, NATS_URL: nats, MOCK_URL: mockUrl, RUST_LOG: 'warn' };
  const secrets = { DISPATCHD_ADMIN_TOKEN: 'token', A2A_SECRET: 'a secret that the two nodes share' };
  const child = spawn(program, ['-w', `${folder}/workspace`, '--json', 'serve', '--listen', '127.0.0.1:0'], {
    env: { ...env, ...secrets },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  process.setMaxListeners(0).on('exit', () => child.kill('SIGKILL'));
  const [line] = await once(createInterface({ input: child.stdout }), 'line');
  return { process: child, url: JSON.parse(line).url };
}

/**
 * @param {string} url
 * @param {object} params
 * @returns {Promise<{status: {message?: {parts: {text: string}[]}}}>}
 */
async function send(url, params) {
  const body = { jsonrpc: '2.0', id: 1, method: 'SendMessage', params };
  return JSON.parse(await request(`${url}/apps/clerk/a2a`, body, HEADERS)).result.task;
}

/** @param {() => boolean | Promise<boolean>} holdsNow */
async function until(holdsNow) {
  while (!(await holdsNow())) await sleep(5);
}

/**
 * Gives the milliseconds from the kill, or from the end of the actions, until the last turn has reached
 * the model on the other node, and until the last caller there has its answer.
 * @param {string} mockUrl
 * @param {string} heirUrl
 * @param {'SIGKILL' | 'SIGTERM'} signal
 * @returns {Promise<{lastModelCallMs: number, lastAnswerMs: number}>}
 */
async function round(mockUrl, heirUrl, signal) {
  Object.assign(seen, { held: 0, actions: 0, answers: 0 });
  holds = signal === 'SIGKILL' ? 'model' : 'action';
  const leaving = await serve(`${mockUrl}/leaving`);
  const message = () => ({ messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'go' }] });
  const messages = Array.from({ length: TURNS }, message);
  const configuration = { returnImmediately: true };
  await Promise.all(messages.map((message) => send(leaving.url, { message, configuration })));
  await until(() => seen.held === TURNS);
  const tasks = Promise.all(messages.map((message) => send(heirUrl, { message })));
  // Anywhere between two heartbeats.
  await sleep(1000 + Math.random() * 1000);

  const exited = once(leaving.process, 'exit');
  leaving.process.kill(signal);
  if (signal === 'SIGTERM') await sleep(500);
  const began = performance.now();
  if (signal === 'SIGTERM') gate.emit('open');
  for (const task of await tasks) assert.equal(task.status.message.parts[0].text, 'done');
  const ended = performance.now();
  assert.deepEqual([seen.actions, seen.answers], [TURNS, TURNS]);
  await exited;
  gate.removeAllListeners();
  return { lastModelCallMs: Math.round(seen.lastAnswerAt - began), lastAnswerMs: Math.round(ended - began) };
}

async function main() {
  fs.cpSync(`${__dirname}/../peers/dispatchd`, `${folder}/workspace`, { recursive: true });
  const mocks = http
    .createServer({ keepAliveTimeout: 60_000 }, mock)
    .listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
  await once(mocks, 'listening');
  const mockUrl = `http://127.0.0.1:${mocks.address().port}`;
  const heir = await serve(`${mockUrl}/heir`);
  for (const signal of ['SIGKILL', 'SIGTERM']) {
    for (let n = 0; n < ROUNDS; n++) {
      console.log(JSON.stringify({ signal, turns: TURNS, ...(await round(mockUrl, heir.url, signal)) }));
    }
  }
  process.exit(0);
}

main();
