// DBOS: workflows whose model and tool calls are steps, started straight from the HTTP handler.
const http = require('node:http');
const { DBOS } = require('@dbos-inc/dbos-sdk');
const { agent } = require('../lib/agent');
const { readText, sendJson } = require('../lib/http');

const { DATABASE_URL, MOCK_URL, POOL, PORT } = process.env;
const loop = agent(MOCK_URL);
const step = (name, action) => DBOS.runStep(action, { name });
/** By workflow. Tokens go straight to the caller, which is quicker than a durable stream. */
const listeners = new Map();

const workflow = (name, run) => DBOS.registerWorkflow(run, { name });
const clerk = workflow('clerk', (text) => loop(text, { step, onText: listeners.get(DBOS.workflowID) }));
const front = workflow('front', (text) => loop(text, { step, delegate: clerk }));
/** Its result is the whole conversation, with which the next turn begins. */
const chat = workflow('chat', async (text, previous) => {
  const messages = previous ? await DBOS.retrieveWorkflow(previous).getResult() : [];
  await loop(text, { step, messages });
  return messages;
});

const turn = ({ id, text, to, conversation, previous }) =>
  DBOS.withNextWorkflowID(id, async () =>
    conversation ? (await chat(text, previous)).at(-1).content : (to === 'front' ? front : clerk)(text),
  );

const routes = {
  '/turn': async (ask, res) => sendJson(res, 200, { text: await turn(ask) }),
  async '/stream'(ask, res) {
    listeners.set(ask.id, (text) => res.write(`data: ${JSON.stringify({ text })}\n\n`));
    await turn(ask).finally(() => listeners.delete(ask.id));
    res.end();
  },
  async '/start'({ id, text }, res) {
    await DBOS.startWorkflow(clerk, { workflowID: id })(text);
    sendJson(res, 200, {});
  },
  async '/result'({ id }, res) {
    const { status, output } = await DBOS.getWorkflowStatus(id);
    sendJson(res, status === 'SUCCESS' ? 200 : 409, { text: output });
  },
};

async function handle(req, res) {
  try {
    await routes[req.url](JSON.parse(await readText(req)), res);
  } catch (error) {
    sendJson(res, 500, { error: error.message });
  }
}

DBOS.setConfig({
  name: 'bench',
  systemDatabaseUrl: DATABASE_URL,
  systemDatabasePoolSize: Number(POOL),
  enableOTLP: false,
  logLevel: 'warn',
});
DBOS.launch().then(() => http.createServer({ keepAliveTimeout: 120_000 }, handle).listen(Number(PORT), '127.0.0.1'));
