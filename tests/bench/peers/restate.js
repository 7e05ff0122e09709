// Restate: services whose model and tool calls are ctx.run steps, over bidirectional HTTP/2.
const http2 = require('node:http2');
const restate = require('@restatedev/restate-sdk');
const { agent } = require('../lib/agent');

const loop = agent(process.env.MOCK_URL);
const run = (ctx, text, means) => loop(text, { step: (name, action) => ctx.run(name, action), ...means });

const clerk = restate.service({ name: 'clerk', handlers: { turn: (ctx, { text }) => run(ctx, text) } });
const front = restate.service({
  name: 'front',
  handlers: {
    turn: (ctx, { text }) => run(ctx, text, { delegate: (text) => ctx.serviceClient(clerk).turn({ text }) }),
  },
});
const chat = restate.object({
  name: 'chat',
  handlers: {
    async turn(ctx, { text }) {
      const messages = (await ctx.get('messages')) ?? [];
      const answer = await run(ctx, text, { messages });
      ctx.set('messages', messages);
      return answer;
    },
  },
});

// Not restate.serve(), which listens on every interface.
http2
  .createServer({ maxSessionMemory: 1000 }, restate.createEndpointHandler({ services: [clerk, front, chat] }))
  .listen(Number(process.env.PORT), '127.0.0.1');
