// The limit that storage sets: one insert of 300 bytes in each committed transaction.
const fs = require('node:fs');
const path = require('node:path');
const { DatabaseSync } = require('node:sqlite');
const { round } = require('./drive');
const stage = require('./stage');

const SECONDS = 3;

/** @param {number} clients */
function postgres(clients) {
  const script = path.join(stage.dir, 'insert.sql');
  fs.writeFileSync(script, "insert into steps (body) values (repeat('x', 300));\n");
  stage.sql('create table if not exists steps (id bigserial primary key, body text)');
  const out = stage.pg('pgbench', [
    '-n',
    '-M',
    'prepared',
    '-f',
    script,
    '-c',
    clients,
    '-T',
    SECONDS,
    stage.databaseUrl,
  ]);
  const [perSec, meanMs] = [/tps = ([\d.]+)/, /average = ([\d.]+)/].map((pattern) => Number(out.match(pattern)[1]));
  return { perSec: Math.round(perSec), meanMs };
}

function sqlite() {
  const database = new DatabaseSync(path.join(stage.dir, 'commits.db'));
  database.exec('pragma journal_mode = wal; pragma synchronous = full; create table steps (body text)');
  const [insert, body, start] = [database.prepare('insert into steps values (?)'), 'x'.repeat(300), performance.now()];
  let commits = 0;
  for (; performance.now() - start < SECONDS * 1000; commits++) insert.run(body);
  database.close();
  return { perSec: Math.round(commits / SECONDS), meanMs: round((SECONDS * 1000) / commits) };
}

const bareCommits = () => ({ sqlite: sqlite(), postgresOne: postgres(1), postgresMany: postgres(64) });

module.exports = { bareCommits };
