// Restate: a service whose model and tool calls are ctx.run steps, over bidirectional HTTP/2.
const http2 = require('node:http2');
const restate = require('@restatedev/restate-sdk');
const { agent } = require('../lib/agent');

const loop = agent(process.env.MOCK_URL);
const service = restate.service({
  name: 'agent',
  handlers: { turn: async (ctx, { text }) => ({ text: await loop((name, action) => ctx.run(name, action), text) }) },
});

// Not restate.serve(), which listens on every interface.
http2
  .createServer(restate.createEndpointHandler({ services: [service] }))
  .listen(Number(process.env.PORT), '127.0.0.1');
