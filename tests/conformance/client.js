// Has an agent call each tool of the suite's server. It stands in for the person: it opens links, and answers questions.
const { once } = require('node:events');
const readline = require('node:readline');
const { text } = require('node:stream/consumers');

const { write, start } = require('./site.js');

const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT = '{}' } = process.env;
const context = JSON.parse(MCP_CONFORMANCE_CONTEXT);
const EXAMPLES = { string: 'text', number: 2, integer: 2, boolean: true, object: {}, array: [] };

async function invoke(...words) {
  const command = start(['--json', 'invoke', 'suite', ...words], { SECRET: context.client_secret ?? '' });
  const [printed, ended] = [text(command.stdout), once(command, 'exit')];
  for await (const line of readline.createInterface(command.stderr)) {
    console.error(line);
    const [, page] = line.match(/sign in to remote: (\S+)/) ?? [];
    // After a refused sign-in the command would wait for another.
    if (page && !(await fetch(page)).ok) process.exit(1);
  }
  await ended;
  const task = JSON.parse(await printed);
  console.error(task.status.message.parts[0].text);
  return task;
}

async function use(tool, input) {
  write('scripted.yaml', { rules: [{ calls: [{ tool, input }] }] });
  let task = await invoke('Go on.');
  for (let round = 0; task.status.state === 'TASK_STATE_INPUT_REQUIRED' && round < 20; round++) {
    const { options } = task.status.message.parts[1].data.question;
    const answer = options.find((option) => option === 'Skip') ?? options.find((option) => option !== 'Decline');
    task = await invoke(answer ?? 'text', '--task-id', task.id);
  }
  return task.status.message.parts[0].text.split('\n')[0];
}

async function inputFor(name) {
  const found = await use('tool-search', { query: name });
  // A tool whose schema is refused is not found.
  const { inputSchema } = JSON.parse(found.startsWith('[') ? found : '[]').find((tool) => tool.name === name) ?? {};
  const example = (field) => [field, EXAMPLES[inputSchema.properties[field].type]];
  return Object.fromEntries((inputSchema?.required ?? []).map(example));
}

async function main() {
  const mcp = { url: process.argv.at(-1), ...(scenario.startsWith('auth/') && { auth: 'oauth' }) };
  // biome-ignore lint/suspicious/noTemplateCurlyInString: it is the workspace's own spelling
  const oauth = context.client_secret && { clientId: context.client_id, clientSecret: '${env.SECRET}' };
  write('connections/remote.yaml', { mcp, oauth });
  write('apps/suite/AGENTS.md', '---\ndescription: Uses the server.\nconnections: [remote]\n---\n');

  for (const name of (await use('tool-search', {})).match(/mcp__remote__[^\s,]+/g) ?? []) {
    const given = context.toolCalls?.find((call) => name === `mcp__remote__${call.name}`);
    await use('call-tool', { name, input: given?.arguments ?? (await inputFor(name)) });
  }
}

main();
