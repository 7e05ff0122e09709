// A small keep-alive HTTP client that only talks to loopback.
const http = require('node:http');

const agent = new http.Agent({ keepAlive: true, maxFreeSockets: 1024, timeout: 60_000 });

/** GETs, or POSTs `body` as JSON. Resolves to what `read` makes of a 2xx answer, else rejects. */
function request(url, body, headers, read = readText) {
  const { hostname, port, pathname, search } = new URL(url);
  if (hostname !== '127.0.0.1') throw new Error(`only 127.0.0.1 is allowed, not ${hostname}`);
  const options = { agent, hostname, port, path: pathname + search, method: body ? 'POST' : 'GET' };
  options.headers = { accept: 'application/json', ...(body && { 'content-type': 'application/json' }), ...headers };
  return new Promise((resolve, reject) => {
    const req = http.request(options, (res) => {
      const refuse = (text) => reject(new Error(`HTTP ${res.statusCode}: ${text.slice(0, 200)}`));
      if (res.statusCode < 300) read(res).then(resolve, reject);
      else readText(res).then(refuse, reject);
    });
    req.on('error', reject).on('timeout', () => req.destroy(new Error('no answer in 60 s')));
    req.end(body && JSON.stringify(body));
  });
}

/** POSTs `body`, and gives `onEvent` each server-sent event that is a JSON object, as it comes. */
function events(url, body, headers, onEvent) {
  const read = (res) =>
    new Promise((resolve, reject) => {
      let rest = '';
      const take = (part) => {
        const lines = (rest + part).split('\n');
        rest = lines.pop();
        try {
          for (const line of lines) if (line.startsWith('data: {')) onEvent(JSON.parse(line.slice(6)));
        } catch (error) {
          reject(error);
        }
      };
      res.setEncoding('utf8').on('data', take).on('end', resolve).on('error', reject);
    });
  return request(url, body, { accept: 'text/event-stream', ...headers }, read);
}

function readText(stream) {
  return new Promise((resolve, reject) => {
    let text = '';
    stream.setEncoding('utf8');
    stream
      .on('data', (part) => (text += part))
      .on('end', () => resolve(text))
      .on('error', reject);
  });
}

function sendJson(res, status, value) {
  const body = JSON.stringify(value);
  res.writeHead(status, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) });
  res.end(body);
}

const json = async (url, body, headers) => JSON.parse(await request(url, body, headers));

module.exports = { request, events, json, readText, sendJson };
