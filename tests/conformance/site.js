// A scratch workspace, and the program in it.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const readline = require('node:readline');

const TOKEN = 'token-of-the-conformance-suite';
const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'dispatchd-conformance-'));
process.on('exit', () => fs.rmSync(folder, { recursive: true, force: true }));

/** JSON is YAML too. */
function write(name, content) {
  fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
  fs.writeFileSync(path.join(folder, name), typeof content === 'string' ? content : JSON.stringify(content));
}

function start(words, env = {}) {
  const options = { env: { PATH: process.env.PATH, RUST_LOG: 'error', ...env }, stdio: ['ignore', 'pipe', 'pipe'] };
  const child = spawn(process.env.DISPATCHD_CONFORMANCE_PROGRAM, ['-w', folder, ...words], options);
  process.on('exit', () => child.kill('SIGKILL'));
  return child;
}

async function serve() {
  const server = start(['--json', 'serve', '--listen', '127.0.0.1:0'], { DISPATCHD_ADMIN_TOKEN: TOKEN });
  server.stderr.pipe(process.stderr);
  return JSON.parse((await once(readline.createInterface(server.stdout), 'line'))[0]);
}

write('dispatchd.yaml', { models: { default: { provider: 'scripted' } } });
write('scripted.yaml', { rules: [] });

module.exports = { TOKEN, write, start, serve };
