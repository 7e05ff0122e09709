// What is measured. Each workload is given a peer that is running, and checks every answer.
const assert = require('node:assert');
const { setTimeout: sleep } = require('node:timers/promises');
const { drive, inParallel, mapValues, median, round } = require('./drive');
const { json } = require('./http');
const proc = require('./proc');
const stage = require('./stage');
const { answer, newKey, numbered, prompts } = require('./texts');

/** @typedef {import('./running').Running} Running */

const CLIENTS = 64;
const SECONDS = Number(process.env.BENCH_SECONDS ?? 10);
const mockStats = () => json(`${stage.url('mock')}/stats`);
const setMock = (settings = {}) => json(`${stage.url('mock')}/control`, settings);
const since = (start) => round(performance.now() - start);

/** A new message, with the check of its answer. */
function question(kind) {
  const id = newKey();
  const ask = { id, text: prompts[kind](id), to: kind === 'delegate' ? 'front' : 'clerk' };
  return { ask, check: (text) => assert.equal(text, answer(id)) };
}

/** @param {Running} peer */
const turnOf =
  (peer, kind = 'lookup') =>
  async () => {
    const { ask, check } = question(kind);
    check(await peer.client.ask(ask));
  };

/** Warms up, measures, and checks that each turn made exactly its calls. */
async function measure(peer, load, [modelCalls, toolCalls]) {
  await drive({ ...load, seconds: Math.min(5, load.seconds / 2) });
  await setMock(load.mock);
  const result = await drive({ ...load, groups: peer.groups() });
  const made = await mockStats();
  assert.deepEqual([made.modelCalls, made.toolCalls], [modelCalls * result.turns, toolCalls * result.turns]);
  return result;
}

/** Hands in `count` turns without waiting. Gives the function that fetches the answers until a deadline, and counts them. */
async function handIn(peer, count, deadline) {
  const questions = Array.from({ length: count }, () => question('lookup'));
  const isLate = () => performance.now() > deadline;
  const hand = ({ ask }) => (isLate() ? null : peer.client.hand(ask).catch(() => null));
  const fetches = await inParallel(questions, CLIENTS, hand);
  const collect = async (seconds) => {
    const end = performance.now() + seconds * 1000;
    const fetched = (fetch) => stage.until(fetch, (end - performance.now()) / 1000, 50).catch(() => null);
    const answers = await inParallel(fetches, CLIENTS, (fetch) =>
      fetch && performance.now() < end ? fetched(fetch) : null,
    );
    for (const [place, text] of answers.entries()) if (text !== null) questions[place].check(text);
    return answers.filter((text) => text !== null).length;
  };
  return { asks: questions.map(({ ask }) => ask), collect };
}

/** @param {Running} peer */
async function turn(peer) {
  const run = (clients, seconds) => measure(peer, { turn: turnOf(peer), clients, seconds }, [2, 1]);
  const many = await run(CLIENTS, SECONDS);
  return { many, one: await run(1, SECONDS / 2) };
}

/**
 * The front agent hands the same turn to the clerk. The two kinds take turns, so that both meet the same machine.
 * @param {Running} peer
 */
async function delegated(peer) {
  const added = [];
  const timed = async (kind) => {
    const start = performance.now();
    await turnOf(peer, kind)();
    return performance.now() - start;
  };
  const pair = async () => {
    const [plain, whole] = [await timed('lookup'), await timed('delegate')];
    added.push(whole - plain);
    return whole;
  };
  const { p50Ms, turns } = await measure(peer, { turn: pair, clients: 1, seconds: SECONDS / 2 }, [6, 2]);
  return { p50Ms, addedMs: median(added.slice(-turns)) };
}

/**
 * The model sends its first token at once, and the rest a little later.
 * @param {Running} peer
 */
async function token(peer) {
  if (!peer.client.stream) return null;
  const untilFirst = async () => {
    const [{ ask, check }, start, pieces] = [question('say'), performance.now(), []];
    let firstMs;
    await peer.client.stream(ask, (text) => {
      firstMs ??= performance.now() - start;
      pieces.push(text);
    });
    check(pieces.join(''));
    return firstMs;
  };
  const load = { turn: untilFirst, clients: 1, seconds: SECONDS / 3, mock: { tokenMs: 5 } };
  return { p50Ms: (await measure(peer, load, [1, 0])).p50Ms };
}

/**
 * Three conversations of 200 turns. Their last ten turns are each timed beside the first turn of a new one.
 * @param {Running} peer
 */
async function long(peer) {
  const [first, last] = [[], []];
  const say = async (conversation, number) => {
    const [{ ask, check }, start] = [question('lookup'), performance.now()];
    check(await peer.client.ask({ ...ask, ...conversation, text: numbered(ask.text, number) }));
    conversation.previous = ask.id;
    return performance.now() - start;
  };
  for (let n = 0; n < 3; n++) {
    const conversation = { conversation: newKey() };
    for (let number = 1; number <= 205; number++) {
      const ms = await say(conversation, number);
      if (number <= 195) continue;
      last.push(ms);
      first.push(await say({ conversation: newKey() }, 1));
    }
  }
  return { firstMs: median(first), lastMs: median(last) };
}

/**
 * From starting the processes on stored data to the first right answer.
 * @param {Running} peer
 */
async function start(peer) {
  if (!peer.hasProcesses) return null;
  const times = [];
  for (let n = 0; n < 3; n++) {
    await peer.stop();
    const began = performance.now();
    peer.start();
    await stage.until(turnOf(peer), 60, 2);
    times.push(since(began));
  }
  return { ms: median(times) };
}

/**
 * Every process but Postgres is killed while 200 turns are in their second model call, and is started again.
 * @param {Running} peer
 */
async function crash(peer) {
  if (!peer.hasProcesses) return null;
  const [turns, seconds] = [200, 20];
  await setMock({ holdsAnswers: true });
  const { asks, collect } = await handIn(peer, turns, Infinity);
  await stage.until(async () => assert.equal((await mockStats()).held, turns));
  await sleep(500);

  const killed = performance.now();
  await peer.stop('SIGKILL');
  await json(`${stage.url('mock')}/release`, {});
  peer.start();
  if (peer.resume) await inParallel(asks, CLIENTS, (ask) => stage.until(() => peer.resume(ask), seconds));
  const answered = await collect(seconds);
  const ms = since(killed);
  return { turns, answered, ms, toolsRepeated: (await mockStats()).toolCalls - turns };
}

/**
 * 10,000 turns against a model that takes 5 s, so that each needs 10 s. They have a minute, and their answers are then fetched.
 * @param {Running} peer
 */
async function crowd(peer) {
  if (!peer.hasProcesses) return null;
  const [turns, seconds] = [10_000, 60];
  await setMock({ modelMs: 5000 });
  const own = Object.entries(peer.groups()).flatMap(([name, pids]) => (name === 'mock' ? [] : pids));
  let peakMiB = 0;
  const sampler = setInterval(() => {
    peakMiB = Math.max(peakMiB, proc.memory(own).pssMiB);
  }, 500);
  const began = performance.now();
  const { collect } = await handIn(peer, turns, began + seconds * 1000);
  const allAnswered = async () => assert((await mockStats()).answers >= turns);
  const left = seconds - since(began) / 1000;
  await stage.until(allAnswered, left, 100).catch(() => {});
  const [ms, { answers, mostAtOnce }] = [since(began), await mockStats()];
  const fetched = answers ? await collect(answers < turns ? 10 : 60) : 0;
  clearInterval(sampler);
  return { turns, answered: Math.min(answers, fetched), ms, mostAtOnce, peakMiB };
}

/**
 * Full load for ten minutes and a million turns, and then a start on all that.
 * @param {Running} peer
 */
async function soak(peer) {
  const [slices, began] = [[], performance.now()];
  let stored = 0;
  await drive({ turn: turnOf(peer), clients: CLIENTS, seconds: 5 });
  for (let full = 0; full < 3; full += stored >= 1e6 && since(began) > 540_000 ? 1 : 0) {
    const load = { turn: turnOf(peer), clients: CLIENTS, seconds: 20, groups: peer.groups() };
    const { turns, turnsPerSec, memory } = await drive(load);
    slices.push({ stored, turnsPerSec, rssMiB: memory.worker.rssMiB });
    stored += turns;
  }
  const speed = (some) => median(some.map((slice) => slice.turnsPerSec));
  return {
    slices,
    emptyPerSec: speed(slices.slice(0, 3)),
    fullPerSec: speed(slices.slice(-3)),
    start: await start(peer),
  };
}

/**
 * What one turn asks of Postgres, alone and in a crowd of 64.
 * @param {Running} peer
 */
async function footprint(peer) {
  const COUNTERS = {
    commits: 'pg_snapshot_xmax(pg_current_snapshot())',
    walBytes: "pg_current_wal_lsn() - '0/0'",
    storedBytes: 'pg_database_size(current_database())',
  };
  const read = () => ({
    ...mapValues(COUNTERS, (sql) => Number(stage.sql(`select ${sql}`))),
    statements: stage.logText().match(/LOG: {2}(execute|statement)/g)?.length ?? 0,
  });
  for (const sql of [
    "alter system set log_statement = 'all'",
    'alter system set log_parameter_max_length = 0',
    'select pg_reload_conf()',
  ])
    stage.sql(sql);
  const perTurn = async (clients) => {
    const before = read();
    const { turns } = await drive({ turn: turnOf(peer), clients, seconds: SECONDS });
    return mapValues(read(), (count, name) => round((count - before[name]) / turns));
  };
  return { one: await perTurn(1), many: await perTurn(CLIENTS) };
}

/** In the order in which they are run. A crowd comes last, since it may leave a peer with work. */
const compared = { turn, delegated, token, long, start, crash, crowd };

module.exports = { compared, workloads: { ...compared, soak, footprint }, setMock, turnOf };
