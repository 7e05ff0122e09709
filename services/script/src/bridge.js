// What stands between a program and its host. Only JSON crosses, and the program runs only when the host lets it.

/** @typedef {{ value?: unknown, error?: { code: string, message: string } }} Answer */
/** @typedef {{ resolve: (value: any) => void, reject: (error: Error) => void, site: Error }} Waiter */

/** @type {Map<number, Waiter>} */
const waiting = new Map();
/** @type {{ calls: { name: string, input: unknown }[], logs: string[], returned?: unknown, thrown?: string }} */
const news = { calls: [], logs: [] };
let asked = 0;

/** @type {Map<Promise<unknown>, unknown>} */
const unhandled = new Map();

/** @type {(key: string, value: unknown) => unknown} */
function portable(_, value) {
  if (value instanceof ArrayBuffer || ArrayBuffer.isView(value))
    throw new TypeError('bytes cannot be passed on as JSON');
  // Half of a surrogate pair is not text to the host.
  return typeof value === 'string' || typeof value === 'bigint' ? String(value).toWellFormed() : value;
}

/** @type {(value: unknown) => string} */
const json = (value) => JSON.stringify(value, portable) ?? 'null';

/** @type {(value: unknown) => string} */
const text = (value) => (typeof value === 'string' || value instanceof Error ? String(value) : json(value));

/** @type {(name: string, input: unknown) => Promise<any>} */
function ask(name, input) {
  // Made now, so that a failure's stack names the line that asked.
  const site = new Error();
  return new Promise((resolve, reject) => {
    news.calls.push({ name, input: JSON.parse(json(input ?? {})) });
    waiting.set(asked++, { resolve, reject, site });
  });
}

/** @type {(run: () => unknown) => Promise<void>} */
async function finish(run) {
  try {
    news.returned = JSON.parse(json(await run()));
  } catch (error) {
    fail(error);
  }
}

/** @type {(error: unknown) => void} */
function fail(error) {
  // With no memory left for an error, the engine throws null.
  news.thrown ??= error instanceof Error ? `${error}\n${error.stack ?? ''}` : text(error ?? 'out of memory');
}

/** @type {import('../dispatchd').Context['fetch']} */
async function fetch(url, options) {
  const reply = await ask('fetch', { ...options, url: String(url) });
  return {
    url: reply.url,
    status: reply.status,
    ok: reply.status >= 200 && reply.status < 300,
    headers: { get: (name) => reply.headers[name.toLowerCase()] ?? null },
    text: async () => reply.body,
    json: async () => JSON.parse(reply.body),
  };
}

/** @type {(user: import('../dispatchd').User, callId: string) => import('../dispatchd').Context} */
const context = (user, callId) => ({
  user,
  callId,
  fetch,
  sql: (sql, values) => ask('sql', { sql, values }),
  action: (name, input) => ask('action', { name, input }),
  getToken: (connection) => ask('get_token', { connection }),
  requireAuth: (connection) => /** @type {Promise<never>} */ (ask('require_auth', { connection })),
  sleep: (ms) => ask('sleep', { ms }),
  sandbox: {
    run: (command) => ask('sandbox', { run: command }),
    read: (path) => ask('sandbox', { read: path }),
    write: (path, content) => ask('sandbox', { write: [path, content] }),
    setNetworkPolicy: (policy) =>
      ask('network', { policy: typeof policy === 'object' && policy ? { allow: [policy.allow].flat() } : policy }),
  },
});

/**
 * A program that is replayed must make the same calls again.
 * @type {(now: number, seed: number) => void}
 */
function holdStill(now, seed) {
  const date = new Proxy(Date, {
    construct: (real, given, target) => Reflect.construct(real, given.length ? given : [now], target),
    apply: (real) => String(new real(now)),
  });
  Date.now = () => now;
  let state = seed;
  Math.random = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  Object.assign(globalThis, { Date: date, performance: undefined, WeakRef: undefined });
}

/** `await tools` would otherwise call a tool named `then`. */
const tools = new Proxy(
  {},
  {
    get: (_, name) =>
      typeof name === 'string' && name !== 'then' ? (/** @type {unknown} */ input) => ask(name, input) : undefined,
  },
);

/** @type {(...values: unknown[]) => void} */
const log = (...values) => void news.logs.push(values.map(text).join(' '));

const bridge = Object.freeze({
  /** @type {(loaded: Promise<unknown>, module: { default: Function }, setting: string) => void} */
  start(loaded, module, setting) {
    const { action, program } = JSON.parse(setting);
    if (program) holdStill(program.now, program.seed);
    finish(async () => {
      await loaded;
      if (typeof module.default !== 'function') throw new TypeError('the default export must be a function');
      return program ? module.default(tools) : module.default(action.input, context(action.user, action.call));
    });
  },

  /** @type {(answers: string) => void} */
  settle(answers) {
    for (const [number, { value, error }] of /** @type {[number, Answer][]} */ (JSON.parse(answers))) {
      const waiter = waiting.get(number);
      waiting.delete(number);
      if (error) waiter?.reject(Object.assign(waiter.site, error));
      else waiter?.resolve(value);
    }
  },

  /** @type {(promise: Promise<unknown>, reason: unknown, isHandled: boolean) => unknown} */
  track: (promise, reason, isHandled) => (isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason)),
  /** @type {() => string} */
  report() {
    // Until the end, it may yet be awaited.
    if ('returned' in news && !waiting.size) unhandled.forEach((reason) => void fail(reason));
    return json({ ...news, calls: news.calls.splice(0), logs: news.logs.splice(0) });
  },
});

Object.assign(globalThis, { console: { log, info: log, warn: log, error: log, debug: log } });
Object.defineProperty(globalThis, '__bridge', { value: bridge });
