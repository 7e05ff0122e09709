// Agents made with the AG-UI and Vercel AI packages. It prints its address, and serves /ag-ui and /vercel-ai.
// Each looks something up, asks for approval to pay, and then says what came of that.
const { createServer } = require('node:http');
const { json } = require('node:stream/consumers');
const { RunAgentInputSchema } = require('@ag-ui/core/schemas');
const { EventEncoder } = require('@ag-ui/encoder');
const ai = require('ai');
const { MockLanguageModelV4 } = require('ai/test');
const { z } = require('zod');

function agUi(sent, response) {
  const [{ threadId, runId, resume }, encoder] = [RunAgentInputSchema.parse(sent), new EventEncoder()];
  const send = (type, fields) => response.write(encoder.encode({ type, ...fields }));
  const say = (messageId, ...deltas) => {
    send('TEXT_MESSAGE_START', { messageId, role: 'assistant' });
    for (const delta of deltas) send('TEXT_MESSAGE_CONTENT', { messageId, delta });
    send('TEXT_MESSAGE_END', { messageId });
  };
  const call = (toolCallId) => {
    send('TOOL_CALL_START', { toolCallId, toolCallName: toolCallId });
    for (const delta of ['{"order":', '7}']) send('TOOL_CALL_ARGS', { toolCallId, delta });
    send('TOOL_CALL_END', { toolCallId });
  };
  response.setHeader('content-type', encoder.getContentType());
  send('RUN_STARTED', { threadId, runId });
  if (resume) {
    const { approved } = resume.find(({ interruptId }) => interruptId === 'may-pay').payload;
    if (approved) send('TOOL_CALL_RESULT', { messageId: 'r2', toolCallId: 'pay', content: 'paid' });
    say('m2', 'It is ', approved ? '**paid**.' : 'not paid.');
    send('RUN_FINISHED', { threadId, runId });
  } else {
    say('m1', 'Let me look.');
    call('look');
    send('TOOL_CALL_RESULT', { messageId: 'r1', toolCallId: 'look', content: 'unpaid' });
    call('pay');
    send('RUN_FINISHED', {
      threadId,
      runId,
      outcome: { type: 'interrupt', interrupts: [{ id: 'may-pay', reason: 'tool_call', toolCallId: 'pay' }] },
    });
  }
  response.end();
}

async function vercel({ messages }, response) {
  let isPaid = false;
  const say = (...deltas) => [
    { type: 'text-start', id: 't' },
    ...deltas.map((delta) => ({ type: 'text-delta', id: 't', delta })),
    { type: 'text-end', id: 't' },
  ];
  const call = (toolName) => ({ type: 'tool-call', toolCallId: toolName, toolName, input: '{"order":7}' });
  const doStream = async ({ prompt }) => {
    const isFirst = prompt.at(-1).role === 'user';
    const chunks = isFirst
      ? [...say('Let me look.'), call('look'), call('pay')]
      : say('It is ', isPaid ? '**paid**.' : 'not paid.');
    chunks.push({
      type: 'finish',
      finishReason: { unified: isFirst ? 'tool-calls' : 'stop' },
      usage: { inputTokens: {}, outputTokens: {} },
    });
    return { stream: ai.simulateReadableStream({ chunks }) };
  };
  const tool = (execute) => ai.tool({ inputSchema: z.object({ order: z.number() }), execute });
  const pay = async () => {
    isPaid = true;
    return 'paid';
  };
  const { stream } = ai.streamText({
    model: new MockLanguageModelV4({ doStream }),
    messages: await ai.convertToModelMessages(await ai.validateUIMessages({ messages })),
    tools: { look: tool(async () => 'unpaid'), pay: tool(pay) },
    toolApproval: { pay: 'user-approval' },
  });
  ai.pipeUIMessageStreamToResponse({ response, stream: ai.toUIMessageStream({ stream }) });
}

const server = createServer(async (request, response) => {
  try {
    await (request.url === '/ag-ui' ? agUi : vercel)(await json(request), response);
  } catch (error) {
    response.writeHead(400).end(String(error));
  }
}).listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${server.address().port}`));
