// What a turn asks and what it must answer; shared by the mock and the driver.
const { createHash } = require('node:crypto');

const FILLER = ' and that is all the lookup tool had to say about it just now.'.split(/(?= )/);

const prompt = (key) => `Look up ${key} and tell me its value.`;
const valueFor = (key) => `val-${createHash('sha1').update(key).digest('hex').slice(0, 12)}`;
/** The final answer, as the 20 chunks in which it is streamed. */
const answerChunks = (key, value) => ['The', ' value', ' of', ` ${key}`, ' is', ` ${value}`, ...FILLER];
const answer = (key) => answerChunks(key, valueFor(key)).join('');

module.exports = { prompt, valueFor, answerChunks, answer };
