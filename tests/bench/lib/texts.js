// What a turn asks and what it must answer; shared by the mock and the driver.
const { createHash, randomUUID } = require('node:crypto');

const FILLER = ' and that is all the lookup tool had to say about it just now.'.split(/(?= )/);

const newKey = () => `key-${randomUUID().replaceAll('-', '')}`;
/** The mock model goes by the first word: it calls the tool, calls the clerk, or answers at once. */
const prompts = {
  lookup: (key) => `Look up ${key} and tell me its value.`,
  delegate: (key) => `Ask the clerk about ${key}.`,
  say: (key) => `Say the value of ${key}.`,
};
/** The mock refuses this unless the prompt holds that many of the user's messages. */
const numbered = (prompt, number) => `${prompt} This is message ${number}.`;
const valueFor = (key) => `val-${createHash('sha1').update(key).digest('hex').slice(0, 12)}`;
/** The final answer, as the 20 chunks in which it is streamed. */
const answerChunks = (key, value) => ['The', ' value', ' of', ` ${key}`, ' is', ` ${value}`, ...FILLER];
const answer = (key) => answerChunks(key, valueFor(key)).join('');

module.exports = { newKey, prompts, numbered, valueFor, answerChunks, answer };
