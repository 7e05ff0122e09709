// Calls one tool on each server in turn, and checks every answer. Arguments: PROGRAM FOLDER [SECONDS].
const assert = require('node:assert');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');

const { json } = require('./http.js');

const [PROGRAM, FOLDER, SECONDS = 10] = process.argv.slice(2);
const [CLIENTS, ROUNDS] = [32, 3];
const REVISIONS = ['2026-07-28', '2025-11-25'];
const FILES = {
  'dispatchd.yaml': 'models: { default: { provider: scripted } }',
  'scripted.yaml': 'rules: []',
  'apps/sums/AGENTS.md': '---\ndescription: Adds.\n---\n',
  'apps/sums/actions/add.yaml':
    'description: Adds.\nreadOnly: true\ninput: { a: integer, b: integer }\nsql: SELECT :a + :b AS sum\nresult: result[0]',
};

const python = (workers) => (port) => ({
  words: [
    'uvicorn',
    'server:app',
    '--app-dir',
    path.join(__dirname, '../peers/mcp'),
    '--port',
    port,
    '--workers',
    workers,
    '--log-level',
    'error',
  ],
  path: '/mcp',
});
const SERVERS = {
  dispatchd: (port) => ({
    words: [PROGRAM, '-w', FOLDER, 'serve', '--listen', `127.0.0.1:${port}`],
    path: '/apps/sums/mcp',
  }),
  'Python, 1 worker': python(1),
  'Python, 2 workers': python(2),
};

async function call(url, revision, a) {
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': revision,
    'io.modelcontextprotocol/clientCapabilities': {},
  };
  const params = { name: 'add', arguments: { a, b: 1 }, ...(revision === REVISIONS[0] && { _meta }) };
  const headers = {
    accept: 'application/json, text/event-stream',
    authorization: 'Bearer token',
    'mcp-protocol-version': revision,
    'mcp-method': 'tools/call',
    'mcp-name': 'add',
  };
  const { result } = await json(url, { jsonrpc: '2.0', id: a, method: 'tools/call', params }, headers);
  assert.equal(result.structuredContent.sum, a + 1);
}

async function rate(url, revision, seconds) {
  const began = performance.now();
  let calls = 0;
  const client = async () => {
    while (performance.now() - began < seconds * 1000) await call(url, revision, calls++);
  };
  await Promise.all(Array.from({ length: CLIENTS }, client));
  return Math.round((1000 * calls) / (performance.now() - began));
}

async function freePort() {
  const listener = net.createServer();
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  const { port } = listener.address();
  await once(listener.close(), 'close');
  return port;
}

async function measure(name) {
  const port = await freePort();
  const { words, path: endpoint } = SERVERS[name](port);
  const env = {
    PATH: process.env.PATH,
    RUST_LOG: 'error',
    DISPATCHD_ADMIN_TOKEN: 'token',
    DATABASE: `${FOLDER}/peer.db`,
    PYTHONDONTWRITEBYTECODE: 1,
  };
  const server = spawn(words[0], words.slice(1), { env, stdio: 'ignore' });
  const url = `http://127.0.0.1:${port}${endpoint}`;
  try {
    const isDown = () =>
      call(url, REVISIONS[0], 0).then(
        () => false,
        (error) => error.code === 'ECONNREFUSED' || Promise.reject(error),
      );
    while (await isDown()) await sleep(100);
    for (const revision of REVISIONS) {
      await rate(url, revision, SECONDS / 5);
      console.log(JSON.stringify({ server: name, revision, callsPerSecond: await rate(url, revision, SECONDS) }));
    }
  } finally {
    server.kill();
    await once(server, 'exit');
  }
}

async function main() {
  for (const [name, text] of Object.entries(FILES)) {
    fs.mkdirSync(path.dirname(path.join(FOLDER, name)), { recursive: true });
    fs.writeFileSync(path.join(FOLDER, name), text);
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const name of Object.keys(SERVERS)) await measure(name);
  }
}

main();
