// The closed-loop load driver.
const proc = require('./proc');

const MAX_ERRORS = 100;
const round = (number) => Math.round(number * 100) / 100;
const percentile = (sorted, share) => round(sorted[Math.ceil(sorted.length * share) - 1]);
/** @param {number[]} numbers */
const median = (numbers) =>
  percentile(
    numbers.toSorted((a, b) => a - b),
    0.5,
  );
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v, k)]));

/**
 * Runs turns for a time, and rejects if any did. A turn may give its own latency.
 * @param {{turn: () => Promise<number | void>, clients: number, seconds: number, groups?: Record<string, number[]>}} load
 *   `groups` names the lists of pids whose CPU and memory are reported.
 */
async function drive({ turn, clients, seconds, groups = {} }) {
  const cpu = () => ({ ...mapValues(groups, proc.cpuMs), driver: proc.sum(Object.values(process.cpuUsage())) / 1000 });
  const latencies = [];
  const errors = [];
  const [cpuBefore, machineBefore, start] = [cpu(), proc.machineCpuMs(), performance.now()];

  async function loop() {
    while (performance.now() - start < seconds * 1000 && errors.length < MAX_ERRORS) {
      const sent = performance.now();
      await turn().then(
        (own) => latencies.push(own ?? performance.now() - sent),
        (error) => errors.push(error.message),
      );
    }
  }
  await Promise.all(Array.from({ length: clients }, loop));
  if (errors.length) throw new Error(`${errors.length} turns failed. The first: ${errors[0]}`);

  const [wallMs, machineMs] = [performance.now() - start, proc.machineCpuMs() - machineBefore];
  const spent = mapValues(cpu(), (ms, name) => ms - cpuBefore[name]);
  const turns = latencies.sort((a, b) => a - b).length;
  return {
    turns,
    turnsPerSec: round((turns / wallMs) * 1000),
    p50Ms: percentile(latencies, 0.5),
    p99Ms: percentile(latencies, 0.99),
    cpuMsPerTurn: mapValues(spent, (ms) => Math.round((ms / turns) * 1000) / 1000),
    memory: mapValues(groups, proc.memory),
    // Cores kept busy by anything not measured here: near 0 on a quiet machine.
    otherCores: round((machineMs - proc.sum(Object.values(spent))) / wallMs),
  };
}

/**
 * Maps `items` with at most `clients` at once.
 * @template T, U
 * @param {T[]} items
 * @param {number} clients
 * @param {(item: T) => Promise<U>} work
 * @returns {Promise<U[]>}
 */
async function inParallel(items, clients, work) {
  const [results, left] = [[], items.entries()];
  const loop = async () => {
    for (const [place, item] of left) results[place] = await work(item);
  };
  await Promise.all(Array.from({ length: clients }, loop));
  return results;
}

module.exports = { drive, inParallel, mapValues, median, round };
