// How each peer is started and spoken to.
const path = require('node:path');
const clients = require('../lib/clients');
const { json } = require('../lib/http');
const { databaseUrl, dir, ports, start, url } = require('../lib/stage');

/**
 * @typedef {object} Peer
 * @property {Record<string, () => import('node:child_process').ChildProcess>} processes
 * @property {clients.Client} client
 * @property {boolean} [postgres]
 * @property {() => Promise<unknown>} [register] Done once, after the first start.
 * @property {(ask: clients.Ask) => Promise<unknown>} [resume] For a peer that takes up no turn by itself after a crash.
 */

const { BENCH_HOME, BENCH_WORKERS = '2', BENCH_POOL = '5', BENCH_PARTITIONS = '4' } = process.env;
const { BENCH_DISPATCHD = path.join(__dirname, '../../../target/release/dispatchd') } = process.env;
const modules = path.join(BENCH_HOME, 'js/node_modules');
const common = { PORT: ports.app, MOCK_URL: url('mock'), DATABASE_URL: databaseUrl, DATA_DIR: dir, POOL: BENCH_POOL };

const node = (file) => () =>
  start([process.execPath, path.join(__dirname, file)], {
    ...common,
    NODE_PATH: modules,
    NODE_ENV: 'production',
    RESTATE_LOGGING: 'WARN',
  });

const uvicorn = (module) => () =>
  start(
    [
      path.join(BENCH_HOME, 'py/bin/python'),
      '-m',
      'uvicorn',
      `${module}:app`,
      '--app-dir',
      __dirname,
      '--host',
      '127.0.0.1',
      '--port',
      ports.app,
      '--workers',
      BENCH_WORKERS,
      '--loop',
      'uvloop',
      '--http',
      'httptools',
      '--log-level',
      'warning',
      '--no-access-log',
      '--timeout-keep-alive',
      120,
    ],
    {
      ...common,
      PYTHONDONTWRITEBYTECODE: 1,
      LANGSMITH_TRACING: false,
      OTEL_SDK_DISABLED: true,
      OTEL_INSTRUMENTATION_A2A_SDK_ENABLED: false,
    },
  );

const restateServer = () =>
  start(
    [
      path.join(modules, `@restatedev/restate-server-linux-${process.arch}/bin/restate-server`),
      '--no-logo',
      '--log-filter',
      'warn',
      '--base-dir',
      path.join(dir, 'restate'),
      '--node-name',
      'bench',
      '--listen-mode',
      'tcp',
      '--default-num-partitions',
      BENCH_PARTITIONS,
      '--bind-ip',
      '127.0.0.1',
      '--advertised-host',
      '127.0.0.1',
      '--bind-address',
      `127.0.0.1:${ports.fabric}`,
      '--advertised-address',
      url('fabric'),
    ],
    {
      RESTATE_DISABLE_TELEMETRY: true,
      DO_NOT_TRACK: 1,
      RESTATE_INGRESS__BIND_ADDRESS: `127.0.0.1:${ports.ingress}`,
      RESTATE_ADMIN__BIND_ADDRESS: `127.0.0.1:${ports.admin}`,
    },
  );

const dispatchd = (env) => () =>
  start(
    [
      BENCH_DISPATCHD,
      '-w',
      path.join(__dirname, 'dispatchd'),
      '--data-dir',
      path.join(dir, 'dispatchd'),
      'serve',
      '--listen',
      `127.0.0.1:${ports.app}`,
      '--grpc-listen',
      '127.0.0.1:0',
    ],
    { MOCK_URL: url('mock'), ACCESS_TOKEN: clients.token, ...env },
  );

const natsServer = () =>
  start([
    'nats-server',
    '--addr',
    '127.0.0.1',
    '--port',
    ports.nats,
    '--jetstream',
    '--store_dir',
    path.join(dir, 'nats'),
  ]);

const ours = clients.a2a({ front: `${url('app')}/a2a`, clerk: `${url('app')}/apps/clerk/a2a` });

/** @type {Record<string, Peer>} */
module.exports = {
  dispatchd: { client: ours, processes: { worker: dispatchd({}) } },

  'dispatchd-cluster': {
    client: ours,
    postgres: true,
    processes: {
      nats: natsServer,
      worker: dispatchd({
        DATABASE_URL: databaseUrl,
        NATS_URL: `nats://127.0.0.1:${ports.nats}`,
        A2A_SECRET: clients.token,
      }),
    },
  },

  restate: {
    client: clients.restate(url('ingress')),
    processes: { server: restateServer, worker: node('restate.js') },
    register: () => json(`${url('admin')}/deployments`, { uri: url('app') }),
  },

  dbos: { client: clients.post(url('app')), postgres: true, processes: { worker: node('dbos.js') } },

  langgraph: {
    client: clients.post(url('app')),
    postgres: true,
    processes: { worker: uvicorn('langgraph_app') },
    resume: ({ id, to }) => json(`${url('app')}/start`, { id, to }),
  },

  'a2a-sdk': {
    client: clients.a2a({ front: `${url('app')}/front`, clerk: `${url('app')}/clerk` }),
    postgres: true,
    processes: { worker: uvicorn('a2a_app') },
  },

  direct: { client: clients.direct(url('mock')), processes: {} },
};
