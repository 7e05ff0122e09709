// Serves those of the suite's fixtures that a workspace can express, and runs the suite against them.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const http = require('node:http');

const { TOKEN, write, serve } = require('./site.js');

function action(name, body, keys = {}) {
  write(`apps/suite/actions/${name}.js`, `export default () => { ${body} };`);
  write(`apps/suite/actions/${name}.yaml`, {
    description: 'A fixture.',
    readOnly: true,
    script: `${name}.js`,
    ...keys,
  });
}

function furnish() {
  const file = (tool, result) => action(tool, `return ${JSON.stringify(result)};`, { artifact: true });
  write('apps/suite/AGENTS.md', '---\ndescription: The fixtures.\n---\n');
  action('test_simple_text', 'return "Some text.";');
  action('test_logging_tool', 'console.log("A line."); return "Done.";');
  action('test_error_handling', 'throw new Error("It fails on purpose.");');
  const region = { type: 'string', 'x-mcp-header': 'Region' };
  action('mirrored', 'return "Done.";', { inputSchema: { type: 'object', properties: { region } } });
  file('test_image_content', { name: 'a.png', base64: 'iVBORw0KGgo=' });
  file('test_audio_content', { name: 'a.wav', base64: 'UklGRgAAAABXQVZF' });
  file('test_embedded_resource', { name: 'a.txt', text: 'Some text.' });
  for (const name of ['test_simple_prompt', 'test_prompt_with_arguments']) {
    write(`apps/suite/skills/${name}/SKILL.md`, '---\ndescription: A fixture.\n---\nSome text.');
  }
}

/** The suite sends no credential. All else passes as it is, Host and Origin too. */
async function withToken(url) {
  const proxy = http.createServer((request, response) => {
    const options = { method: request.method, headers: { ...request.headers, authorization: `Bearer ${TOKEN}` } };
    const onward = http.request(url + request.url, options, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    });
    request.pipe(onward.on('error', (error) => response.destroy(error)));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${proxy.address().port}`;
}

async function main() {
  furnish();
  const url = `${await withToken((await serve()).url)}/apps/suite/mcp`;
  const suite = spawn('conformance', ['server', '--url', url, ...process.argv.slice(2)], { stdio: 'inherit' });
  process.exit((await once(suite, 'exit'))[0]);
}

main();
