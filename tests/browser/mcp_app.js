// Views in a host that is made of the official client and the official bridge.
const assert = require('node:assert/strict');
const { Client, StreamableHTTPClientTransport } = require('@modelcontextprotocol/client');

const { host } = require('./host.js');
const { follow, perform, sees } = require('./stage.js');

// The policy is the one that the specification has a host apply when a view names no domains.
const HOST = `
  import { AppBridge, PostMessageTransport } from '@modelcontextprotocol/ext-apps/app-bridge';

  window.show = async ({ html, input, result }) => {
    const frame = Object.assign(document.createElement('iframe'), { sandbox: 'allow-scripts', title: 'View', width: '100%' });
    document.querySelector('main').replaceChildren(frame);
    const bridge = new AppBridge(null, { name: 'host', version: '1' }, { openLinks: {} }, { hostContext: { theme: 'light' } });
    bridge.oninitialized = () => bridge.sendToolInput({ arguments: input }).then(() => bridge.sendToolResult(result));
    bridge.onsizechange = ({ height }) => { frame.height = height; };
    bridge.onopenlink = async ({ url }) => { document.title = url; return {}; };
    await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
    const policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
    frame.srcdoc = html.replace(/(<!doctype html>)?/i, '$1<meta http-equiv="Content-Security-Policy" content="' + policy + '">');
    window.bridge = bridge;
  };`;

perform(async (stage, server, token) => {
  const client = new Client({ name: 'host', version: '1' });
  await client.connect(
    new StreamableHTTPClientTransport(new URL('/apps/shop/mcp', server), {
      requestInit: { headers: { authorization: `Bearer ${token}` } },
    }),
  );
  const { tools } = await client.listTools();
  const page = await stage.window(
    await host(HOST, {
      '/': () => '<!doctype html><html lang="en"><title>Host</title><main></main><script src="/host.js"></script>',
    }),
  );
  const view = page.frameLocator('iframe');
  const show = async (name, input) => {
    const { contents } = await client.readResource({
      uri: tools.find((tool) => tool.name === name)._meta.ui.resourceUri,
    });
    assert.equal(contents[0].mimeType, 'text/html;profile=mcp-app');
    await page.evaluate((shown) => window.show(shown), {
      html: contents[0].text,
      input,
      result: await client.callTool({ name, arguments: input }),
    });
  };

  await show('sales', {});
  await view.getByRole('cell', { name: '<b>One</b>' }).waitFor();
  await page.waitForFunction(() => document.querySelector('iframe').height > 250);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/mcp-app.png` });
  await follow(view, 'Open in shop');
  await page.waitForFunction(() => document.title.endsWith('/apps/shop/open?view=sales'));
  await page.evaluate(() => window.bridge.teardownResource({}));

  await show('greet', { name: 'Ana' });
  await sees(view, 'Hello, Ana');
});
