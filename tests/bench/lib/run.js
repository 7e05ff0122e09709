// Starts a peer on fresh storage, measures it and prints one JSON line per measurement. See ../README.md.
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { client, drive, newKey, round } = require('./drive');
const { json } = require('./http');
const proc = require('./proc');
const stage = require('./stage');
const peers = require('../peers');

const setting = (name, fallback) => Number(process.env[name] ?? fallback);
const mockStats = () => json(`${stage.url('mock')}/stats`);
const mockControl = (changes) => json(`${stage.url('mock')}/control`, changes);
const since = (start) => Math.round(performance.now() - start);
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v, k)]));

const [name, mode = '1,64', last] = process.argv.slice(2);
const peer = peers[name];
const report = (result) => console.log(JSON.stringify({ peer: name, ...result }));

/** Starts the peer's processes and times them to their first correct turn. */
async function boot(turn, fresh) {
  const start = performance.now();
  const running = mapValues(peer.processes, (launch) => launch());
  if (fresh && peer.register) await stage.until(peer.register);
  await stage.until(() => turn());
  return { running, ms: since(start) };
}

function writes() {
  return stage
    .sql("select pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_lsn() - '0/0'")
    .split('|')
    .map(Number);
}

async function throughput(shared, levels, seconds) {
  const turn = client(peer.protocol, peer.url);
  const first = await boot(turn, true);
  for (const child of Object.values(first.running)) await stage.stop(child);
  const { running, ms } = await boot(turn, false);
  const groups = { ...mapValues(running, (child) => [child.pid]), ...shared };
  await sleep(3000);
  report({ firstStartMs: first.ms, restartMs: ms, idle: mapValues(groups, proc.memory) });

  const latency = { modelMs: setting('BENCH_MODEL_MS', 0), toolMs: setting('BENCH_TOOL_MS', 0) };
  await mockControl(latency);
  for (const concurrency of levels) {
    await drive({ turn, concurrency, seconds: setting('BENCH_WARMUP', 5) });
    await mockControl({ reset: true });
    const before = peer.postgres && writes();
    const result = await drive({ turn, concurrency, seconds, groups });
    const [writeTxPerTurn, walBytesPerTurn] = before
      ? writes().map((n, i) => round((n - before[i]) / result.turns))
      : [];
    const { modelCalls, toolCalls } = await mockStats();
    const callsMatch = modelCalls === 2 * result.turns && toolCalls === result.turns;
    report({ ...result, writeTxPerTurn, walBytesPerTurn, callsMatch });
    if (result.errors || !callsMatch) process.exitCode = 1;
  }
}

/** Parks 200 turns inside their tool call, kills the peer with SIGKILL, restarts it and watches. */
async function crash(victim) {
  const turn = client(peer.protocol, peer.url);
  const { running } = await boot(turn, true);
  await sleep(3000);
  const completedBefore = await peer.completed();
  if (!completedBefore) throw new Error("the peer's store does not show the first turn as completed");
  const keys = Array.from({ length: 200 }, newKey);
  const waitSeconds = setting('BENCH_WAIT', 30);
  let clientsAnswered = 0;

  async function watch(start) {
    const expectAll = (count) => {
      if (count < keys.length) throw new Error(`only ${count} of ${keys.length}`);
    };
    // The mock is cheap to poll; the peer's own store has the last word.
    const allDoneMs = await stage
      .until(async () => {
        expectAll((await mockStats()).answer.keys);
        expectAll((await peer.completed()) - completedBefore);
        return since(start);
      }, waitSeconds)
      .catch(() => null);
    await sleep(500);
    const { ask, tool, answer } = await mockStats();
    const completed = (await peer.completed()) - completedBefore;
    return {
      completed,
      allDoneMs,
      clientsAnswered,
      toolsRepeated: tool.repeated,
      toolCalls: tool.calls,
      modelCallsRepeated: ask.repeated + answer.repeated,
    };
  }

  await mockControl({ reset: true, holdTools: true, toolMs: 2000 });
  for (const key of keys)
    turn(key).then(
      () => clientsAnswered++,
      () => {},
    );
  await stage.until(async () => {
    if ((await mockStats()).tool.keys < keys.length) throw new Error('not every turn reached its tool');
  });
  await sleep(1000);

  const victims = victim === 'all' ? Object.keys(running) : [victim];
  const killed = performance.now();
  await Promise.all(victims.map((role) => stage.stop(running[role], 'SIGKILL')));
  await mockControl({ holdTools: false });
  for (const role of victims) peer.processes[role]();
  report({ killed: victims, inFlight: keys.length, waitSeconds, ...(await watch(killed)) });

  if (peer.resume) {
    const asked = performance.now();
    for (const key of keys) peer.resume(key).catch(() => {});
    report({ resumedByHand: true, ...(await watch(asked)) });
  }
}

/** The storage limit: one 300-byte insert per committed transaction. */
function pgbench({ postgres }, levels, seconds) {
  const script = path.join(stage.dir, 'insert.sql');
  fs.writeFileSync(script, "insert into steps (body) values (repeat('x', 300));\n");
  stage.sql('create table steps (id bigserial primary key, body text)');
  for (const concurrency of levels) {
    const before = proc.cpuMs(postgres);
    const out = stage.pg('pgbench', [
      '-n',
      '-M',
      'prepared',
      '-f',
      script,
      '-c',
      concurrency,
      '-T',
      seconds,
      stage.databaseUrl,
    ]);
    const [commits, commitsPerSec, meanMs] = [/processed: (\d+)/, /tps = ([\d.]+)/, /average = ([\d.]+)/].map((p) =>
      Number(out.match(p)[1]),
    );
    const cpuUsPerCommit = Math.round(((proc.cpuMs(postgres) - before) * 1000) / commits);
    report({ concurrency, commitsPerSec: Math.round(commitsPerSec), meanMs, cpuUsPerCommit });
  }
}

async function main() {
  const [levels, seconds] = [mode.split(',').map(Number), Number(last ?? 15)];
  const valid =
    mode === 'crash'
      ? peer?.completed && (!last || last === 'all' || last in peer.processes)
      : (peer || name === 'pgbench') && [...levels, seconds].every((n) => Number.isInteger(n) && n > 0 && n <= 3600);
  if (!valid)
    throw new Error(
      `usage: run ${Object.keys(peers).join('|')}|pgbench [concurrency,...] [seconds], or run PEER crash [worker|all]`,
    );
  const shared = await stage.open(name === 'pgbench' || peer.postgres);
  if (name === 'pgbench') pgbench(shared, levels, seconds);
  else if (mode === 'crash') await crash(last ?? 'worker');
  else await throughput(shared, levels, seconds);
}

const finish = () => stage.close(Boolean(process.exitCode || process.env.BENCH_LOG)).then(() => process.exit());
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
  process.once(signal, () => stage.close().then(() => process.exit(130)));
main()
  .catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  })
  .then(finish);
