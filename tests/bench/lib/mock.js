// The model and the tool.   node mock.js [--port N] [--model-ms N] [--tool-ms N]
//   POST /v1/chat/completions  asks for lookup(key); given the tool's result, answers in 20 chunks
//   POST /tool/lookup          {key} -> {value}
//   GET  /stats[?keys]         counters, with each key's own if asked
//   POST /control              {reset, modelMs, toolMs, holdTools}; held calls wait until holdTools is false
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { parseArgs } = require('node:util');
const { readText, sendJson } = require('./http');
const { answerChunks, valueFor } = require('./workload');

const text = (value) => ({ type: 'string', default: value });
const { values: args } = parseArgs({ options: { port: text('28640'), 'model-ms': text('0'), 'tool-ms': text('0') } });
const config = { modelMs: Number(args['model-ms']), toolMs: Number(args['tool-ms']), holdTools: false };
const USAGE = { prompt_tokens: 40, completion_tokens: 20, total_tokens: 60 };
const calls = { ask: new Map(), tool: new Map(), answer: new Map() };
const held = [];

const count = (kind, key) => calls[kind].set(key, (calls[kind].get(key) ?? 0) + 1);

/** Finds `pattern` in the last message of a role, whether its content is a string or parts. */
function find(messages, role, pattern) {
  return JSON.stringify(messages.findLast((m) => m.role === role)?.content ?? '').match(pattern)?.[0];
}

async function chat(body, res) {
  const key = find(body.messages, 'user', /key-[\w-]+/);
  if (!key) throw new Error('no key-... in the last user message');
  const answering = body.messages.at(-1).role === 'tool';
  count(answering ? 'answer' : 'ask', key);
  if (config.modelMs) await sleep(config.modelMs);

  const chunks = answering ? answerChunks(key, find(body.messages, 'tool', /val-\w+/)) : [];
  const call = {
    id: `call_${key}`,
    type: 'function',
    function: { name: 'lookup', arguments: JSON.stringify({ key }) },
  };
  const finish = answering ? 'stop' : 'tool_calls';
  const head = { id: `chatcmpl-${key}-${finish}`, created: 1, model: body.model };
  if (!body.stream) {
    const message = {
      role: 'assistant',
      ...(answering ? { content: chunks.join('') } : { content: null, tool_calls: [call] }),
    };
    const choices = [{ index: 0, message, finish_reason: finish }];
    return sendJson(res, 200, { ...head, object: 'chat.completion', choices, usage: USAGE });
  }

  const prefix = `data: ${JSON.stringify({ ...head, object: 'chat.completion.chunk' }).slice(0, -1)},"choices":`;
  const emit = (delta, reason = null) =>
    res.write(`${prefix}[{"index":0,"delta":${JSON.stringify(delta)},"finish_reason":${JSON.stringify(reason)}}]}\n\n`);
  res.writeHead(200, { 'content-type': 'text/event-stream' });
  if (answering) {
    emit({ role: 'assistant', content: '' });
    for (const content of chunks) emit({ content });
  } else {
    emit({ role: 'assistant', tool_calls: [{ index: 0, ...call, function: { name: 'lookup', arguments: '' } }] });
    emit({ tool_calls: [{ index: 0, function: { arguments: call.function.arguments } }] });
  }
  emit({}, finish);
  if (body.stream_options?.include_usage) res.write(`${prefix}[],"usage":${JSON.stringify(USAGE)}}\n\n`);
  res.end('data: [DONE]\n\n');
}

async function lookup({ key }, res) {
  count('tool', key);
  if (config.holdTools) await new Promise((release) => held.push(release));
  if (config.toolMs) await sleep(config.toolMs);
  sendJson(res, 200, { value: valueFor(key) });
}

function control({ reset, ...changes }, res) {
  if (reset) for (const perKey of Object.values(calls)) perKey.clear();
  Object.assign(config, changes);
  if (!config.holdTools) for (const release of held.splice(0)) release();
  sendJson(res, 200, config);
}

function stats(withKeys) {
  const out = {};
  for (const [kind, perKey] of Object.entries(calls)) {
    const counts = [...perKey.values()];
    out[kind] = {
      calls: counts.reduce((a, b) => a + b, 0),
      keys: perKey.size,
      repeated: counts.filter((n) => n > 1).length,
    };
    if (withKeys) out[kind].perKey = Object.fromEntries(perKey);
  }
  return { modelCalls: out.ask.calls + out.answer.calls, toolCalls: out.tool.calls, ...out };
}

const routes = new Map([
  ['/v1/chat/completions', chat],
  ['/tool/lookup', lookup],
  ['/control', control],
]);

http
  .createServer({ keepAliveTimeout: 120_000 }, async (req, res) => {
    try {
      if (req.url.startsWith('/stats')) return sendJson(res, 200, stats(req.url.includes('keys')));
      if (!routes.has(req.url)) return sendJson(res, 404, { error: { message: 'not found' } });
      await routes.get(req.url)(JSON.parse(await readText(req)), res);
    } catch (error) {
      sendJson(res, 400, { error: { message: error.message } });
    }
  })
  .listen({ host: '127.0.0.1', port: Number(args.port), backlog: 4096 });
