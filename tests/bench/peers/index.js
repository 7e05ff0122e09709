// How each peer is started and spoken to. `completed` counts finished turns in the peer's own store.
const path = require('node:path');
const { rpc, token } = require('../lib/drive');
const { json } = require('../lib/http');
const { databaseUrl, dir, ports, sql, start, url } = require('../lib/stage');

const {
  BENCH_HOME,
  BENCH_CLIENT,
  BENCH_CMD,
  BENCH_PATH = '/',
  BENCH_WORKERS = '2',
  BENCH_POOL = '5',
  BENCH_PARTITIONS = '4',
} = process.env;
const { BENCH_DISPATCHD = path.join(__dirname, '../../../target/release/dispatchd') } = process.env;
const modules = path.join(BENCH_HOME, 'js/node_modules');
const common = { PORT: ports.app, MOCK_URL: url('mock'), DATABASE_URL: databaseUrl, DATA_DIR: dir, POOL: BENCH_POOL };

const node = (file) => () =>
  start([process.execPath, path.join(__dirname, file)], {
    ...common,
    NODE_PATH: modules,
    NODE_ENV: 'production',
    BENCH_CLIENT,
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

const a2a = (endpoint, worker) => ({
  protocol: 'a2a',
  url: endpoint,
  postgres: true,
  processes: { worker },
  completed: async () =>
    (await rpc(endpoint, 'ListTasks', { status: 'TASK_STATE_COMPLETED', pageSize: 1 })).totalSize ?? 0,
});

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
    { MOCK_URL: url('mock'), ACCESS_TOKEN: token, ...env },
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

module.exports = {
  dispatchd: { ...a2a(`${url('app')}/a2a`, dispatchd({})), postgres: false },

  'dispatchd-cluster': {
    ...a2a(`${url('app')}/a2a`),
    processes: {
      nats: natsServer,
      worker: dispatchd({ DATABASE_URL: databaseUrl, NATS_URL: `nats://127.0.0.1:${ports.nats}`, A2A_SECRET: token }),
    },
  },

  direct: { protocol: 'direct', url: url('mock'), processes: {} },

  langgraph: {
    protocol: 'post',
    url: `${url('app')}/turn`,
    postgres: true,
    processes: { worker: uvicorn('langgraph_app') },
    // Steps 1 to 3 are model, tool, model.
    completed: () => Number(sql("select count(distinct thread_id) from checkpoints where metadata->>'step' = '3'")),
    resume: (id) => json(`${url('app')}/turn`, { id }),
  },

  restate: {
    protocol: 'post',
    url: `${url('ingress')}/agent/turn`,
    processes: { server: restateServer, worker: node('restate.js') },
    register: () => json(`${url('admin')}/deployments`, { uri: url('app') }),
    completed: async () => {
      const query = "select count(*) as n from sys_invocation where completion_result = 'success'";
      return (await json(`${url('admin')}/query`, { query })).rows[0].n;
    },
  },

  dbos: {
    protocol: 'post',
    url: `${url('app')}/turn`,
    postgres: true,
    processes: { worker: node('dbos.js') },
    completed: () => Number(sql("select count(*) from dbos.workflow_status where status = 'SUCCESS'")),
  },

  'a2a-sdk': a2a(`${url('app')}/`, uvicorn('a2a_app')),

  // Any A2A server, as a shell command run in the caller's folder.
  ...(BENCH_CMD && {
    custom: a2a(url('app') + BENCH_PATH, () => start(['sh', '-c', BENCH_CMD], common, { cwd: process.cwd() })),
  }),
};
