// How a peer is asked, in each protocol.
const { agent } = require('./agent');
const { events, json } = require('./http');

/**
 * @typedef {object} Ask
 * @property {string} id
 * @property {string} text
 * @property {'front' | 'clerk'} to The clerk has the tool, and the front has the clerk.
 * @property {string} [conversation]
 * @property {string} [previous] The id of the conversation's last message.
 *
 * @typedef {object} Client
 * @property {(ask: Ask) => Promise<string>} ask Waits for the answer.
 * @property {(ask: Ask, onText: (text: string) => void) => Promise<void>} [stream]
 * @property {(ask: Ask) => Promise<() => Promise<string>>} [hand] Starts the turn. What it gives fetches the answer, or rejects.
 */

/** Sent to every A2A peer. dispatchd checks it. */
const token = 'bench-token';
const A2A_HEADERS = { 'a2a-version': '1.0', authorization: `Bearer ${token}` };

/**
 * @param {{front: string, clerk: string}} urls
 * @returns {Client}
 */
function a2a(urls) {
  const call = (method, params) => ({ jsonrpc: '2.0', id: 1, method, params });
  const resultOf = ({ result, error }) => {
    if (error) throw new Error(`JSON-RPC error: ${JSON.stringify(error)}`);
    return result;
  };
  const rpc = async (to, method, params) => resultOf(await json(urls[to], call(method, params), A2A_HEADERS));
  const message = ({ id, text, conversation }) => ({
    message: { messageId: id, contextId: conversation, role: 'ROLE_USER', parts: [{ text }] },
  });
  const textOf = ({ parts }) => parts.map((part) => part.text).join('');
  const answerOf = ({ status, artifacts }) => {
    if (status.state !== 'TASK_STATE_COMPLETED') throw new Error(`task is ${status.state}`);
    return textOf(artifacts?.at(-1) ?? status.message);
  };
  return {
    ask: async (ask) => answerOf((await rpc(ask.to, 'SendMessage', message(ask))).task),
    async stream(ask, onText) {
      await events(urls[ask.to], call('SendStreamingMessage', message(ask)), A2A_HEADERS, (event) => {
        const update = resultOf(event).artifactUpdate;
        // The last chunk may restate the whole.
        if (update && (update.append || !update.lastChunk)) onText(textOf(update.artifact));
      });
    },
    async hand(ask) {
      const configuration = { returnImmediately: true };
      const { id } = (await rpc(ask.to, 'SendMessage', { ...message(ask), configuration })).task;
      return async () => answerOf(await rpc(ask.to, 'GetTask', { id }));
    },
  };
}

/**
 * For the libraries, around which we write the server.
 * @param {string} url
 * @returns {Client}
 */
const post = (url) => ({
  ask: async (ask) => (await json(`${url}/turn`, ask)).text,
  stream: (ask, onText) => events(`${url}/stream`, ask, {}, ({ text }) => onText(text)),
  async hand(ask) {
    await json(`${url}/start`, ask);
    return async () => (await json(`${url}/result`, ask)).text;
  },
});

/**
 * A Restate handler gives one result, so it has no `stream`.
 * @param {string} url
 * @returns {Client}
 */
function restate(url) {
  const handler = ({ to, conversation }) => `${url}/${conversation ? `chat/${conversation}` : to}/turn`;
  return {
    ask: (ask) => json(handler(ask), { text: ask.text }),
    async hand(ask) {
      const { invocationId } = await json(`${handler(ask)}/send`, { text: ask.text }, { 'idempotency-key': ask.id });
      return () => json(`${url}/restate/invocation/${invocationId}/output`);
    },
  };
}

/**
 * No server: the loop runs in the driver, and stores nothing.
 * @param {string} mockUrl
 * @returns {Client}
 */
function direct(mockUrl) {
  const [loop, step, conversations] = [agent(mockUrl), (_name, action) => action(), new Map()];
  const delegate = (text) => loop(text, { step });
  return {
    ask({ text, to, conversation }) {
      if (conversation && !conversations.has(conversation)) conversations.set(conversation, []);
      return loop(text, { step, messages: conversations.get(conversation), ...(to === 'front' && { delegate }) });
    },
    stream: ({ text }, onText) => loop(text, { step, onText }),
  };
}

module.exports = { a2a, post, restate, direct, token };
