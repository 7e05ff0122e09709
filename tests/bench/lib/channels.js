// Signed Slack events at a steady rate, to a server whose model takes 2 s.
//   node channels.js PROGRAM FOLDER DATABASE_URL [RATE] [SECONDS]
const { execFileSync, spawn } = require('node:child_process');
const { createHmac } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const { createInterface } = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { readText, request, sendJson } = require('./http');
const { cpuMs, memory } = require('./proc');

const [program, folder, database, rate = '200', seconds = '60'] = process.argv.slice(2);
const EVENTS = Number(rate) * Number(seconds);
// Each stays under the limit for one person, and each chat under Slack's.
const PEOPLE = Number(rate) * 2.5;
const MODEL_MS = 2000;
const DRAIN_MS = 600_000;
const SECRET = 'signing-secret';
const sentAt = [];
const turns = new Uint8Array(EVENTS);
const replies = new Uint8Array(EVENTS);
const replyMs = [];

/**
 * Both the model and Slack's API.
 * @param {http.IncomingMessage} req
 * @param {http.ServerResponse} res
 */
async function mock(req, res) {
  const body = await readText(req);
  const event = Number(body.match(/event-(\d+)/)?.[1]);
  if (req.url === '/v1/chat/completions') {
    turns[event] += 1;
    await sleep(MODEL_MS);
    const chunk = { choices: [{ delta: { content: `The answer to event-${event}` }, finish_reason: 'stop' }] };
    res.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
    return;
  }
  // An answer is posted, or takes the place of its stream.
  if (req.url === '/api/chat.postMessage' || req.url === '/api/chat.update') {
    replies[event] += 1;
    replyMs.push(performance.now() - sentAt[event]);
  }
  sendJson(res, 200, { ok: true, user_id: 'UBOT', user: 'bot', team_id: 'T1', ts: `1.${event}` });
}

/**
 * Gives the milliseconds from when the event was due until it was acknowledged.
 * @param {string} url
 * @param {number} n
 * @returns {Promise<number>}
 */
async function send(url, n) {
  const [person, time] = [n % PEOPLE, Math.floor(Date.now() / 1000)];
  const event = { type: 'message', channel: `D${person}`, user: `U${person}`, ts: `${time}.${n}`, text: `event-${n}` };
  const body = { type: 'event_callback', event_id: `Ev${n}`, event };
  const signature = createHmac('sha256', SECRET).update(`v0:${time}:${JSON.stringify(body)}`);
  await request(url, body, { 'x-slack-request-timestamp': time, 'x-slack-signature': `v0=${signature.digest('hex')}` });
  return performance.now() - sentAt[n];
}

/**
 * @param {number[]} times
 * @returns {Record<string, number>}
 */
function percentiles(times) {
  const sorted = [...times].sort((a, b) => a - b);
  const at = (share) => Number(sorted[Math.ceil(sorted.length * share) - 1]?.toFixed(1));
  return { p50: at(0.5), p99: at(0.99), max: at(1) };
}

async function main() {
  const mocks = http
    .createServer({ keepAliveTimeout: 60_000 }, mock)
    .listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
  await once(mocks, 'listening');
  const base = `http://127.0.0.1:${mocks.address().port}`;
  const users = Object.fromEntries(Array.from({ length: PEOPLE }, (_, n) => [`U${n}`, `u${n}@example.com`]));
  const slack = { apiUrl: `${base}/api`, botToken: `\${env.BOT}`, signingSecret: `\${env.SECRET}`, users };
  const models = { default: { provider: 'openai-compatible', model: 'mock', baseUrl: `${base}/v1` } };
  fs.mkdirSync(folder);
  fs.writeFileSync(`${folder}/dispatchd.yaml`, JSON.stringify({ models, channels: { slack } }));

  const env = {
    DISPATCHD_ADMIN_TOKEN: 'token',
    RUST_LOG: 'error',
    BOT: 'xoxb-token',
    SECRET,
    ...(database && { DATABASE_URL: database }),
  };
  const command = ['-w', folder, '--json'];
  const server = spawn(program, [...command, 'serve', '--listen', '127.0.0.1:0'], {
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  try {
    const { url } = JSON.parse((await once(createInterface(server.stdout), 'line'))[0]);
    const [began, acks] = [performance.now(), []];
    for (let n = 0; n < EVENTS; n++) {
      sentAt[n] = began + (n * 1000) / Number(rate);
      // A timer may fire early, and an event must not be sent before it is due.
      while (performance.now() < sentAt[n]) await sleep(1);
      acks.push(send(`${url}/channels/slack/webhook`, n));
    }
    const ackMs = percentiles(await Promise.all(acks));
    while (replyMs.length < EVENTS && performance.now() - began < DRAIN_MS) await sleep(100);
    const used = {
      cpuMsPerEvent: Number((cpuMs([server.pid]) / EVENTS).toFixed(2)),
      rssMiB: memory([server.pid]).rssMiB,
    };
    await sleep(2 * MODEL_MS);
    const listed = execFileSync(program, [...command, 'tasks', '--limit', `${2 * EVENTS}`], {
      env,
      maxBuffer: 1 << 30,
      stdio: ['ignore', 'pipe', 'ignore'],
    });
    const exactlyOnce = (counts) => counts.filter((count) => count === 1).length;
    const counts = {
      events: EVENTS,
      tasks: JSON.parse(listed).length,
      oneTurn: exactlyOnce(turns),
      oneReply: exactlyOnce(replies),
    };
    console.log(
      JSON.stringify({
        store: database ? 'Postgres' : 'SQLite',
        ...counts,
        ackMs,
        replyMs: percentiles(replyMs),
        ...used,
      }),
    );
    process.exitCode = Object.values(counts).every((count) => count === EVENTS) ? 0 : 1;
  } finally {
    server.kill();
    mocks.close().closeAllConnections();
  }
}

main();
