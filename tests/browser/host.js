// Another site, whose script is bundled from npm's packages.
const { once } = require('node:events');
const { createServer } = require('node:http');
const { buildSync } = require('esbuild');

/** `routes` gives the text at each further path. Gives the site's origin. */
async function host(source, routes) {
  const { outputFiles } = buildSync({
    stdin: { contents: source, resolveDir: __dirname },
    nodePaths: [process.env.NODE_PATH],
    bundle: true,
    write: false,
    define: { 'process.env.NODE_ENV': '"production"' },
  });
  const server = createServer((request, response) => {
    const path = request.url.split('?')[0];
    response.setHeader('content-type', path === '/host.js' ? 'text/javascript' : 'text/html; charset=utf-8');
    response.end(path === '/host.js' ? outputFiles[0].text : (routes[path]?.() ?? ''));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

module.exports = { host };
