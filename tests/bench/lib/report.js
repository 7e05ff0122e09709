// Writes what ../compare has measured into docs/performance.md, between its two marks.   node report.js RESULTS
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { chart } = require('./chart');
const { median } = require('./drive');
const { sum } = require('./proc');

const DOCS = path.join(__dirname, '../../../docs');
const OURS = { dispatchd: 'dispatchd, embedded', 'dispatchd-cluster': 'dispatchd, Postgres and NATS' };
const OTHERS = { restate: 'Restate', dbos: 'DBOS', langgraph: 'LangGraph', 'a2a-sdk': 'A2A Python SDK' };
const SERVERS = { ...OURS, ...OTHERS };

const lines = fs.readFileSync(process.argv[2], 'utf8').trim().split('\n').map(JSON.parse);
const rounds = (peer, workload) =>
  lines.filter((line) => line.peer === peer && line.workload === workload && line.result).map((line) => line.result);
/** A peer's median over the rounds, or `undefined` if it has no such workload. */
const figure = (workload, read) => (peer) =>
  rounds(peer, workload).length ? median(rounds(peer, workload).map(read)) : undefined;
const overDirect = (of) => (peer) => (of(peer) === undefined ? undefined : of(peer) - of('direct'));
const own = ({ mock, driver, ...groups }) => Object.values(groups);
const number = (digits) => (value) =>
  value === undefined
    ? '–'
    : value.toLocaleString('en', { minimumFractionDigits: digits, maximumFractionDigits: digits });
const [whole, tenths, hundredths] = [number(0), number(1), number(2)];

const speed = figure('turn', ({ many }) => many.turnsPerSec);
const latency = figure('turn', ({ one }) => one.p50Ms);
const slowest = figure('turn', ({ one }) => one.p99Ms);
const cpu = figure('turn', ({ many }) => sum(own(many.cpuMsPerTurn)));
const memory = figure('turn', ({ many: { memory } }) =>
  sum(own({ ...memory, postgres: null, nats: null }).map((m) => m?.rssMiB ?? 0)),
);
const delegation = figure('delegated', ({ addedMs }) => addedMs);
const firstToken = overDirect(figure('token', ({ p50Ms }) => p50Ms));
const firstTurn = figure('long', ({ firstMs }) => firstMs);
const growth = overDirect(figure('long', ({ firstMs, lastMs }) => lastMs - firstMs));
const startUp = figure('start', ({ ms }) => ms);
const crash = (field) => figure('crash', (result) => result[field]);
const crowd = (field) => figure('crowd', (result) => result[field]);

function range(peer) {
  const speeds = rounds(peer, 'turn').map(({ many }) => many.turnsPerSec);
  return `${whole(speed(peer))} (${whole(Math.min(...speeds))}–${whole(Math.max(...speeds))})`;
}

/** How many turns were answered, and how soon if all were. */
const outcome = (of) => (peer) =>
  of('answered')(peer) === of('turns')(peer)
    ? `all in ${tenths(of('ms')(peer) / 1000)} s`
    : `${whole(of('answered')(peer))} answered`;

function table(head, rows) {
  const row = (cells) => `| ${cells.join(' | ')} |`;
  return [row(head), `|---|${'--:|'.repeat(head.length - 1)}`, ...rows.map(row)].join('\n');
}
const byPeer = (columns, peers = SERVERS) =>
  table(
    ['', ...Object.keys(columns)],
    Object.entries(peers).map(([peer, name]) => [name, ...Object.values(columns).map((cell) => cell(peer))]),
  );

/** Ours against the best of the others on that line. */
function ratios() {
  const best = (of, pick) => pick(...Object.keys(OTHERS).map(of));
  const judged = (ratio, aim, isMet) => `${hundredths(ratio)} times (aim ${aim}: ${isMet ? 'met' : '**missed**'})`;
  const more = (of, aim, peer) => {
    const ratio = of(peer) / best(of, Math.max);
    return judged(ratio, aim, ratio >= aim);
  };
  const less = (of, parts, peer) => {
    const ratio = of(peer) / best(of, Math.min);
    return judged(ratio, `1/${parts}`, ratio <= 1 / parts);
  };
  const [embedded, cluster] = Object.keys(OURS);
  return table(
    ['Against the best peer', 'Embedded', 'Postgres and NATS'],
    [
      ['Turns a second', more(speed, 4, embedded), more(speed, 2.5, cluster)],
      ['Median latency', less(latency, 4, embedded), less(latency, 2, cluster)],
      ['CPU a turn', less(cpu, 6, embedded), less(cpu, 3, cluster)],
    ],
  );
}

function limits() {
  const commits = (name) => whole(figure('commits', (result) => result[name].perSec)('commits'));
  return `Two limits were measured in the same rounds. With **no server at all**, the driver calls the mocks itself: ${range('direct')} turns a second, and
${hundredths(latency('direct'))} ms for one. **Bare commits** of 300 bytes run at ${commits('sqlite')} a second on SQLite, and on Postgres at ${commits('postgresOne')} from one client and
${commits('postgresMany')} from 64. A turn waits for four commits.`;
}

function machine() {
  const version = (command) => execFileSync(command, ['--version'], { encoding: 'utf8' }).match(/\d+\.\d+(\.\d+)?/)[0];
  const npm = require('../package.json').dependencies;
  const pip = (name) =>
    fs.readFileSync(path.join(__dirname, '../requirements.txt'), 'utf8').match(`(?:^|\n)${name}(?:\\[.*\\])?==(.*)`)[1];
  return `Each figure is the median of ${rounds('direct', 'turn').length} interleaved rounds, on ${os.availableParallelism()} cores (${os.cpus()[0].model}) with ${whole(os.totalmem() / 2 ** 30)} GiB, which the driver and the mocks
share. The versions are Postgres ${version('psql')}, nats-server ${version('nats-server')}, Restate ${npm['@restatedev/restate-server']} with its TypeScript SDK ${npm['@restatedev/restate-sdk']}, DBOS ${npm['@dbos-inc/dbos-sdk']} for TypeScript,
LangGraph ${pip('langgraph')} and a2a-sdk ${pip('a2a-sdk')}.`;
}

const sections = [
  '![Turns a second, latency and CPU of each runtime](performance.svg)',
  byPeer({
    'Turns a second, 64 clients (range)': range,
    'Latency, 1 client: median / p99, ms': (peer) => `${tenths(latency(peer))} / ${tenths(slowest(peer))}`,
    'CPU a turn, ms': (peer) => hundredths(cpu(peer)),
    'Memory under load, MiB': (peer) => whole(memory(peer)),
  }),
  ratios(),
  byPeer({
    'Delegating adds, ms': (peer) => tenths(delegation(peer)),
    'First token adds, ms': (peer) => tenths(firstToken(peer)),
    'Turn 200 over turn 1': (peer) => `${tenths(1 + growth(peer) / firstTurn(peer))} times`,
    'Start, ms': (peer) => whole(startUp(peer)),
    '200 turns after `kill -9`': outcome(crash),
    'Tools run twice': (peer) => whole(crash('toolsRepeated')(peer)),
    '10,000 turns at once': outcome(crowd),
    'Their peak memory, MiB': (peer) => whole(crowd('peakMiB')(peer)),
  }),
  limits(),
  machine(),
];
const page = path.join(DOCS, 'performance.md');
const marked = /(<!-- tests\/bench\/compare writes from here -->).*(<!-- to here -->)/s;
fs.writeFileSync(
  page,
  fs.readFileSync(page, 'utf8').replace(marked, (_, begin, end) => [begin, ...sections, end].join('\n\n')),
);

const peers = Object.keys(SERVERS);
const rows = peers.map((peer) => ({ name: SERVERS[peer], isOurs: peer in OURS }));
const panels = [
  { title: 'Turns a second, 64 clients', better: 'more', values: peers.map(speed), show: whole },
  { title: 'Median latency, 1 client, ms', better: 'less', values: peers.map(latency), show: tenths },
  { title: 'CPU a turn, ms', better: 'less', values: peers.map(cpu), show: hundredths },
];
fs.writeFileSync(path.join(DOCS, 'performance.svg'), chart(rows, panels));
