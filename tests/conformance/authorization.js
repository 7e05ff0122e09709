// Runs the suite against our OAuth server. It stands in for the person at the consent page.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const readline = require('node:readline');
const { text } = require('node:stream/consumers');

const { start, serve } = require('./site.js');

const PORT = '3000';

function submit(page, fields, cookie = '') {
  const headers = { cookie, origin: new URL(page).origin };
  return fetch(page, { method: 'POST', headers, body: new URLSearchParams(fields), redirect: 'manual' });
}

async function main() {
  const { url } = await serve();
  const [invitation] = (await text(start(['users', 'invite', 'ana@example.com']).stdout)).match(/\/join\/\S+/);
  const joined = await submit(url + invitation, { password: 'the password of the suite' });
  const cookie = joined.headers
    .getSetCookie()
    .map((line) => line.split(';')[0])
    .join('; ');
  const body = JSON.stringify({ redirect_uris: [`http://127.0.0.1:${PORT}/callback`] });
  const client = await (await fetch(`${url}/oauth/register`, { method: 'POST', body })).json();

  const words = ['--url', url, '--client-id', client.client_id, '--resource', `${url}/mcp`, '--port', PORT];
  const suite = spawn('conformance', ['authorization', ...words, ...process.argv.slice(2)], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(suite, 'exit');
  for await (const line of readline.createInterface(suite.stdout)) {
    console.log(line);
    if (line.startsWith(`${url}/oauth/authorize?`)) {
      await fetch((await submit(line, { do: 'allow', scope: 'mcp:read' }, cookie)).headers.get('location'));
    }
  }
  process.exit((await ended)[0]);
}

main();
