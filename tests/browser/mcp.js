// The official TypeScript client goes through OAuth, and a person connects a service and lets a command in.

const assert = require('node:assert/strict');
const { once } = require('node:events');
const { createServer } = require('node:http');
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = require('@modelcontextprotocol/client');
const { follow, perform, press, say, sees } = require('./stage.js');

function memory(redirectUrl) {
  const kept = {};
  const keep = (key) => (value) => {
    kept[key] = value;
  };
  const provider = {
    redirectUrl,
    clientMetadata: { client_name: 'An <b>editor</b>', redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: keep('client'),
    tokens: () => kept.tokens,
    saveTokens: keep('tokens'),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep('verifier'),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: keep('discovery'),
    redirectToAuthorization: keep('page'),
  };
  return { kept, provider };
}

async function useTheClient(stage, page, root) {
  const loopback = createServer((_, response) => response.end('Back in the editor.')).listen(0, '127.0.0.1');
  await once(loopback, 'listening');
  const { kept, provider } = memory(`http://127.0.0.1:${loopback.address().port}/back`);
  const transport = () =>
    new StreamableHTTPClientTransport(new URL('/apps/shop/mcp', root), { authProvider: provider });
  const newClient = () => new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode: 'auto' } });

  const first = transport();
  await assert.rejects(newClient().connect(first), UnauthorizedError);
  const fresh = await stage.window(kept.page.href);
  await stage.signIn(fresh, 'ana@example.com');
  await sees(fresh, 'Let An <b>editor</b> act for you?');
  await stage.inspect(fresh, 'consent');
  await press(fresh, 'Allow');
  await sees(fresh, 'Back in the editor.');
  await first.finishAuth(new URL(fresh.url()).searchParams);

  const client = newClient();
  await client.connect(transport());
  const charge = async () => (await client.callTool({ name: 'charge', arguments: {} })).content[0].text;
  assert.equal(await charge(), 'done');
  const before = kept.tokens;
  await stage.cue('let access tokens expire');
  assert.equal(await charge(), 'done');
  assert.notEqual(kept.tokens.refresh_token, before.refresh_token);

  await page.goto('/connect');
  await page.getByText('Claude Code', { exact: true }).click();
  await stage.inspect(page, 'connect');
  await press(page, 'Revoke An <b>editor</b>');
  await sees(page, 'will be listed here');
  await assert.rejects(charge());
}

async function signInElsewhere(stage, page) {
  await page.goto('/chat/shop');
  await say(page, 'call call-tool {"name": "mcp__desk__whoami"}');
  await page.getByRole('link', { name: 'Sign in to desk' }).waitFor();
  await stage.inspect(page, 'sign-in-pause');
  const [tab] = await Promise.all([page.context().waitForEvent('page'), follow(page, 'Sign in to desk')]);
  await sees(tab, 'A request of yours waits');
  await stage.inspect(tab, 'connection');
  await press(tab, 'Continue');
  await sees(tab, 'You are signed in to desk');
  await stage.inspect(tab, 'connected');
  await sees(page, '[I am someone]');

  await page.goto('/connections');
  await page.getByLabel('Name').fill('notes');
  await page.getByLabel('Address').fill('https://notes.example.com/mcp');
  await press(page, 'Add');
  await sees(page, 'can now use notes');
  await stage.inspect(page, 'connections');
  await press(page, 'Sign out of desk');
  await sees(page, 'can no longer use desk');
}

async function letACommandIn(stage, page, root) {
  const body = new URLSearchParams({ client_id: 'dispatchd', client_name: 'dispatchd on a laptop' });
  const codes = await (await fetch(`${root}/oauth/device`, { method: 'POST', body })).json();
  await page.goto(codes.verification_uri);
  await stage.inspect(page, 'device-code');
  await page.getByLabel('The code in your terminal').fill(codes.user_code.toLowerCase());
  await press(page, 'Continue');
  await sees(page, codes.user_code);
  await stage.inspect(page, 'device');
  await press(page, 'Allow');
  await sees(page, 'go back to your terminal');
}

perform(async (stage, link) => {
  const [page, root] = [await stage.join(link, 'ana@example.com'), new URL(link).origin];
  await useTheClient(stage, page, root);
  await signInElsewhere(stage, page);
  await letACommandIn(stage, page, root);
});
