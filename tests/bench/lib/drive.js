// Closed-loop load driver, bounded in time and count. Checks every answer and prints JSON.
//   node drive.js --url URL [--protocol a2a|post|direct] [--concurrency 1] [--seconds 10]
//                 [--max-turns 1000000] [--pids 1,2] [--pg-pids 3]
const { randomUUID } = require('node:crypto');
const { parseArgs } = require('node:util');
const { agent } = require('./agent');
const { json } = require('./http');
const proc = require('./proc');
const { answer, prompt } = require('./workload');

const MAX_ERRORS = 100;
/** Sent to every A2A peer. dispatchd checks it. */
const token = 'bench-token';
const round = (number) => Math.round(number * 100) / 100;

async function rpc(url, method, params) {
  const reply = await json(
    url,
    { jsonrpc: '2.0', id: 1, method, params },
    { 'a2a-version': '1.0', authorization: `Bearer ${token}` },
  );
  if (reply.error) throw new Error(`JSON-RPC error: ${JSON.stringify(reply.error)}`);
  return reply.result;
}

/** Each protocol takes a URL and returns `key => answer text`. */
const protocols = {
  a2a: (url) => async (key) => {
    const sent = { messageId: key, role: 'ROLE_USER', parts: [{ text: prompt(key) }] };
    const { task, message } = await rpc(url, 'SendMessage', { message: sent });
    if (task && task.status.state !== 'TASK_STATE_COMPLETED') throw new Error(`task is ${task.status.state}`);
    const { parts } = message ?? task.artifacts?.at(-1) ?? task.status.message;
    return parts.map((part) => part.text).join('');
  },
  post: (url) => async (key) => (await json(url, { id: key, text: prompt(key) })).text,
  direct: (url) => {
    const loop = agent(url);
    return (key) => loop((_name, action) => action(), prompt(key));
  },
};

const newKey = () => `key-${randomUUID()}`;

/** Returns a function that runs one turn and rejects unless the answer is exactly right. */
function client(protocol, url) {
  const send = protocols[protocol](url);
  return async (key = newKey()) => {
    const text = await send(key);
    if (text !== answer(key)) throw new Error(`wrong answer: ${text}`);
  };
}

/** Runs turns until a bound is met. `groups` names lists of pids whose CPU and memory are reported. */
async function drive({ turn, concurrency, seconds, maxTurns = 1e6, groups = {} }) {
  const cpu = () => ({
    ...Object.fromEntries(Object.entries(groups).map(([name, pids]) => [name, proc.cpuMs(pids)])),
    driver: proc.sum(Object.values(process.cpuUsage())) / 1000,
  });
  const latencies = [];
  const errors = [];
  const [cpuBefore, machineBefore, start] = [cpu(), proc.machineCpuMs(), performance.now()];
  let begun = 0;

  async function loop() {
    while (performance.now() - start < seconds * 1000 && errors.length < MAX_ERRORS && begun++ < maxTurns) {
      const sent = performance.now();
      await turn().then(
        () => latencies.push(performance.now() - sent),
        (error) => errors.push(error.message),
      );
    }
  }
  await Promise.all(Array.from({ length: concurrency }, loop));

  const [wallMs, machineMs] = [performance.now() - start, proc.machineCpuMs() - machineBefore];
  const spent = Object.entries(cpu()).map(([name, ms]) => [name, ms - cpuBefore[name]]);
  const turns = latencies.sort((a, b) => a - b).length;
  const percentile = (p) => round(latencies[Math.ceil(turns * p) - 1]);
  return {
    concurrency,
    seconds: round(wallMs / 1000),
    turns,
    turnsPerSec: round((turns / wallMs) * 1000),
    p50Ms: percentile(0.5),
    p99Ms: percentile(0.99),
    errors: errors.length,
    firstError: errors[0],
    cpuMsPerTurn: Object.fromEntries(spent.map(([name, ms]) => [name, round(ms / turns)])),
    memory: Object.fromEntries(Object.entries(groups).map(([name, pids]) => [name, proc.memory(pids)])),
    // Cores kept busy by anything not measured here: near 0 on a quiet machine.
    otherCores: round((machineMs - proc.sum(spent.map(([, ms]) => ms))) / wallMs),
  };
}

async function main() {
  const defaults = {
    url: '',
    protocol: 'a2a',
    concurrency: '1',
    seconds: '10',
    'max-turns': '1000000',
    pids: '',
    'pg-pids': '',
  };
  const options = Object.fromEntries(
    Object.entries(defaults).map(([name, value]) => [name, { type: 'string', default: value }]),
  );
  const { values: args } = parseArgs({ options });
  if (!args.url) throw new Error('--url is required');
  const pids = (list) => list.split(',').filter(Boolean).map(Number);
  const result = await drive({
    turn: client(args.protocol, args.url),
    concurrency: Number(args.concurrency),
    seconds: Number(args.seconds),
    maxTurns: Number(args['max-turns']),
    groups: { server: pids(args.pids), postgres: pids(args['pg-pids']) },
  });
  console.log(JSON.stringify(result));
  process.exitCode = result.errors ? 1 : 0;
}

if (require.main === module) main();
module.exports = { client, drive, newKey, round, rpc, token };
