// One run's scratch folder, ports, mock, Postgres and child processes; all are gone when it ends.
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { json } = require('./http');

// Always free, since ../run gives each run its own network namespace.
const ports = { mock: 28640, postgres: 28641, app: 28642, ingress: 28643, admin: 28644, fabric: 28645, nats: 28646 };
const url = (name) => `http://127.0.0.1:${ports[name]}`;
const databaseUrl = `postgresql://postgres@127.0.0.1:${ports.postgres}/postgres`;

// Not the temporary folder: that may be in memory, where fsync is free.
const dir = fs.mkdtempSync(path.join(process.env.BENCH_DATA ?? '/var/tmp', 'dispatchd-bench-'));
fs.chmodSync(dir, 0o755);
const logFile = path.join(dir, 'log');
const log = fs.openSync(logFile, 'a');
const logText = () => fs.readFileSync(logFile, 'utf8');
const children = new Set();

/** Starts a process group with a bare environment, so that no proxy, key or tracing setting gets in. */
function start([command, ...args], env = {}, options = {}) {
  const { PATH } = process.env;
  const child = spawn(command, args, {
    cwd: dir,
    detached: true,
    stdio: ['ignore', log, log],
    env: { PATH, HOME: dir, ...env },
    ...options,
  });
  child.exited = once(child, 'exit')
    .catch((error) => console.error(error.message))
    .finally(() => children.delete(child));
  children.add(child);
  return child;
}

async function stop(child, signal = 'SIGTERM') {
  if (!children.has(child)) return;
  process.kill(-child.pid, signal);
  const timer = setTimeout(() => process.kill(-child.pid, 'SIGKILL'), 15_000);
  await child.exited;
  clearTimeout(timer);
}

/** Retries `attempt` until it stops throwing, for at most `seconds`. */
async function until(attempt, seconds = 60, pauseMs = 20) {
  const deadline = performance.now() + seconds * 1000;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(pauseMs);
    }
  }
}

let pgBin;
function pg(tool, args, options) {
  return execFileSync(path.join(pgBin, tool), args, { cwd: dir, encoding: 'utf8', stdio: 'pipe', ...options }).trim();
}
const sql = (query) => pg('psql', ['-XAtc', query, databaseUrl]);

async function startPostgres() {
  pgBin = process.env.PG_BIN ?? execFileSync('pg_config', ['--bindir'], { encoding: 'utf8' }).trim();
  const data = path.join(dir, 'postgres');
  const id = (flag) => Number(execFileSync('id', [flag, 'postgres']));
  const user = process.getuid() === 0 ? { uid: id('-u'), gid: id('-g') } : {};
  fs.mkdirSync(data);
  if (user.uid) fs.chownSync(data, user.uid, user.gid);
  pg('initdb', ['-D', data, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--locale=C'], user);
  const settings = [
    'listen_addresses=127.0.0.1',
    `port=${ports.postgres}`,
    'unix_socket_directories=',
    'fsync=on',
    'synchronous_commit=on',
    'shared_buffers=256MB',
    'max_connections=200',
    'max_wal_size=4GB',
  ];
  const child = start([path.join(pgBin, 'postgres'), '-D', data, ...settings.flatMap((s) => ['-c', s])], {}, user);
  child.stopSignal = 'SIGQUIT';
  await until(() => sql('select 1'));
  return child;
}

/** Starts the mock, and Postgres if asked. Returns their pids. */
async function open(withPostgres) {
  const groups = { mock: [start([process.execPath, path.join(__dirname, 'mock.js'), ports.mock]).pid] };
  if (withPostgres) groups.postgres = [(await startPostgres()).pid];
  await until(() => json(`${url('mock')}/stats`));
  return groups;
}

async function close(showLog) {
  for (const child of [...children].reverse()) await stop(child, child.stopSignal ?? 'SIGKILL');
  if (showLog) console.error(logText().slice(-4000));
  fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
}

module.exports = { ports, url, databaseUrl, dir, logText, start, stop, until, pg, sql, open, close };
