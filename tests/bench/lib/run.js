// Starts a peer on fresh storage, and prints one JSON line for each workload. See ../README.md.
const { bareCommits } = require('./commits');
const { Running } = require('./running');
const stage = require('./stage');
const { compared, setMock, turnOf, workloads } = require('./workloads');
const peers = require('../peers');

const [name, ...chosen] = process.argv.slice(2);
const report = (workload, result) => console.log(JSON.stringify({ peer: name, workload, result }));

async function main() {
  if (name === 'commits') {
    await stage.open(true);
    return report('commits', bareCommits());
  }
  if (!Object.hasOwn(peers, name) || !chosen.every((workload) => Object.hasOwn(workloads, workload)))
    throw new Error(`usage: run ${Object.keys(peers).join('|')}|commits [${Object.keys(workloads).join('|')}]...`);

  const peer = new Running(peers[name], await stage.open(peers[name].postgres));
  peer.start();
  if (peers[name].register) await stage.until(peers[name].register);
  await stage.until(turnOf(peer));
  for (const workload of chosen.length ? chosen : Object.keys(compared)) {
    await setMock();
    report(workload, await workloads[workload](peer));
  }
}

const finish = () => stage.close(Boolean(process.exitCode || process.env.BENCH_LOG)).then(() => process.exit());
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
  process.once(signal, () => stage.close().then(() => process.exit(130)));
main()
  .catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  })
  .then(finish);
