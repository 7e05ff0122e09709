// The model and the tool.   node mock.js PORT
//   POST /v1/chat/completions  makes the call that the prompt asks for; given its result, answers in 20 chunks
//   POST /tool/lookup          {key} -> {value}
//   GET  /stats                the counters
//   POST /control              {modelMs, tokenMs, holdsAnswers}, each off unless given; it resets the counters
//   POST /release              lets the held calls go, and holds no more
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { readText, sendJson } = require('./http');
const { answerChunks, prompts, valueFor } = require('./texts');

const USAGE = { prompt_tokens: 40, completion_tokens: 20, total_tokens: 60 };
const newStats = () => ({ modelCalls: 0, toolCalls: 0, answers: 0, held: 0, mostAtOnce: 0 });
const held = [];
let config = {};
let stats = newStats();
let atOnce = 0;

/** A message's content, whether that is a string or parts. */
const textOf = ({ content }) => (typeof content === 'string' ? content : content.map((part) => part.text).join(''));

/** The call to make, or the chunks to answer with. */
function decide(messages) {
  const [asked, last] = [textOf(messages.findLast((m) => m.role === 'user')), messages.at(-1)];
  const [key] = asked.match(/key-[\w-]+/);
  const number = asked.match(/message (\d+)/)?.[1];
  if (number && messages.filter((m) => m.role === 'user').length !== Number(number))
    throw new Error(`the history of message ${number} is not whole`);
  if (last.role === 'tool') return { key, chunks: answerChunks(key, textOf(last).match(/val-\w+/)?.[0]) };
  if (asked.startsWith('Say')) return { key, chunks: answerChunks(key, valueFor(key)) };
  if (asked.startsWith('Ask'))
    return { key, name: 'call-agent', input: { agent: 'clerk', message: prompts.lookup(key) } };
  return { key, name: 'lookup', input: { key } };
}

async function chat(body, res) {
  const { key, chunks, name, input } = decide(body.messages);
  stats.modelCalls += 1;
  stats.mostAtOnce = Math.max(stats.mostAtOnce, ++atOnce);
  if (chunks && config.holdsAnswers) {
    stats.held += 1;
    await new Promise((release) => held.push(release));
  }
  if (config.modelMs) await sleep(config.modelMs);
  atOnce -= 1;

  const finish = chunks ? 'stop' : 'tool_calls';
  const head = { id: `chatcmpl-${key}-${finish}`, created: 1, model: body.model, object: 'chat.completion.chunk' };
  const prefix = `data: ${JSON.stringify(head).slice(0, -1)},"choices":`;
  const event = (delta, reason = null) =>
    `${prefix}[{"index":0,"delta":${JSON.stringify(delta)},"finish_reason":${JSON.stringify(reason)}}]}\n\n`;
  const call = (more) => ({ tool_calls: [{ index: 0, ...more }] });
  res.writeHead(200, { 'content-type': 'text/event-stream' });
  if (chunks) {
    res.write(event({ role: 'assistant', content: '' }));
    res.write(event({ content: chunks[0] }));
    if (config.tokenMs) await sleep(config.tokenMs);
    for (const content of chunks.slice(1)) res.write(event({ content }));
    stats.answers += 1;
  } else {
    const opening = call({ id: `call_${key}`, type: 'function', function: { name, arguments: '' } });
    res.write(event({ role: 'assistant', ...opening }));
    res.write(event(call({ function: { arguments: JSON.stringify(input) } })));
  }
  res.write(event({}, finish));
  if (body.stream_options?.include_usage) res.write(`${prefix}[],"usage":${JSON.stringify(USAGE)}}\n\n`);
  res.end('data: [DONE]\n\n');
}

function lookup({ key }, res) {
  stats.toolCalls += 1;
  sendJson(res, 200, { value: valueFor(key) });
}

function control(settings, res) {
  [config, stats] = [settings, newStats()];
  sendJson(res, 200, config);
}

function release(_, res) {
  config.holdsAnswers = false;
  for (const goOn of held.splice(0)) goOn();
  sendJson(res, 200, config);
}

const routes = new Map([
  ['/v1/chat/completions', chat],
  ['/tool/lookup', lookup],
  ['/control', control],
  ['/release', release],
]);

http
  .createServer({ keepAliveTimeout: 120_000 }, async (req, res) => {
    try {
      if (req.url === '/stats') return sendJson(res, 200, stats);
      if (!routes.has(req.url)) return sendJson(res, 404, { error: { message: 'not found' } });
      await routes.get(req.url)(JSON.parse(await readText(req)), res);
    } catch (error) {
      sendJson(res, 400, { error: { message: error.message } });
    }
  })
  .listen({ host: '127.0.0.1', port: Number(process.argv[2]), backlog: 4096 });
