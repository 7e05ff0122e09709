// CPU time and memory of process trees, from /proc (Linux).
const fs = require('node:fs');

const TICK_MS = 10; // USER_HZ is 100.

/** The text of a /proc file, or '' if its process has gone. */
function read(path) {
  try {
    return fs.readFileSync(`/proc/${path}`, 'utf8');
  } catch {
    return '';
  }
}

/** The given processes and all their descendants. CPU time includes children already reaped. */
function tree(roots) {
  const all = fs
    .readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map((pid) => {
      const stat = read(`${pid}/stat`);
      const fields = stat
        .slice(stat.lastIndexOf(')') + 2)
        .split(' ')
        .map(Number);
      return { pid: Number(pid), parent: fields[1], cpuMs: sum(fields.slice(11, 15)) * TICK_MS };
    });
  const found = all.filter((p) => roots.includes(p.pid));
  for (const { pid } of found) found.push(...all.filter((p) => p.parent === pid && !found.includes(p)));
  return found;
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const cpuMs = (roots) => sum(tree(roots).map((p) => p.cpuMs));

/** RSS counts shared pages once per process; PSS splits them, so it is the one to read for Postgres. */
function memory(roots) {
  const rollups = tree(roots).map((p) => read(`${p.pid}/smaps_rollup`));
  const mib = (pattern) => Math.round(sum(rollups.map((text) => Number(text.match(pattern)?.[1] ?? 0))) / 1024);
  return { rssMiB: mib(/^Rss:\s+(\d+)/m), pssMiB: mib(/^Pss:\s+(\d+)/m) };
}

/** CPU time the whole machine has been busy, time stolen by the hypervisor included. */
function machineCpuMs() {
  const [user, nice, system, , , irq, softirq, steal] = read('stat').split(/\s+/).slice(1, 9).map(Number);
  return (user + nice + system + irq + softirq + steal) * TICK_MS;
}

module.exports = { cpuMs, memory, machineCpuMs, sum };
