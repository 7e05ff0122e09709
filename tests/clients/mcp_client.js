// The official MCP client, in both protocol families, over HTTP and stdio.
// Arguments: URL TOKEN PROGRAM. It prints each pair that has passed.

const assert = require('node:assert/strict');
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');
const { StdioClientTransport } = require('@modelcontextprotocol/client/stdio');

const [url, token, command] = process.argv.slice(2);
const requestInit = { headers: { authorization: `Bearer ${token}` } };
const transports = {
  http: () => new StreamableHTTPClientTransport(new URL('/mcp', url), { requestInit }),
  stdio: () => new StdioClientTransport({ command, args: ['mcp'], env: process.env }),
};

async function check(client) {
  const call = (name, input, options) => client.callTool({ name, arguments: input }, options);
  const { tools } = await client.listTools();
  assert.ok(tools.some(({ name }) => name === 'tool-search') && !tools.some(({ name }) => name.includes('find')));
  const [found] = (await call('tool-search', { query: 'find' })).structuredContent.tools;
  assert.deepEqual((await call('call-tool', { name: found.name, input: { n: 3 } })).structuredContent, { n: 3 });

  const result = await call('ask_app', { app: 'shop', message: 'call charge {}' }, { onprogress() {} });
  assert.equal(result.content[0].text, '[done]');
  const { messages } = await client.getPrompt({ name: 'shop__returns' });
  assert.match(messages[0].content.text, /Be kind/);
  const { uri } = (await client.listResources()).resources.find(({ name }) => name.includes('returns'));
  assert.match((await client.readResource({ uri })).contents[0].text, /Be kind/);
}

async function main() {
  for (const [way, transport] of Object.entries(transports)) {
    for (const mode of ['legacy', { pin: '2026-07-28' }]) {
      const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode } });
      await client.connect(transport());
      await check(client);
      console.log(way, client.getNegotiatedProtocolVersion());
      await client.close();
    }
  }
}

main();
