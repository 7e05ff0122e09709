// DBOS: a workflow whose model and tool calls are steps, started straight from the HTTP handler.
const http = require('node:http');
const { DBOS } = require('@dbos-inc/dbos-sdk');
const { agent } = require('../lib/agent');
const { readText, sendJson } = require('../lib/http');

const { DATABASE_URL, MOCK_URL, POOL, PORT } = process.env;
const loop = agent(MOCK_URL);
const turn = DBOS.registerWorkflow((text) => loop((name, action) => DBOS.runStep(action, { name }), text), {
  name: 'turn',
});

async function handle(req, res) {
  try {
    const { id, text } = JSON.parse(await readText(req));
    sendJson(res, 200, { text: await DBOS.withNextWorkflowID(id, () => turn(text)) });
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
