// A peer's processes on the stage.
const { mapValues } = require('./drive');
const stage = require('./stage');

class Running {
  #children = {};
  #processes;
  #shared;

  /**
   * @param {import('../peers').Peer} peer
   * @param {Record<string, number[]>} shared The pids of the mock, and of Postgres.
   */
  constructor({ processes, client, resume }, shared) {
    [this.#processes, this.#shared, this.client, this.resume] = [processes, shared, client, resume];
    this.hasProcesses = Object.keys(processes).length > 0;
  }

  start() {
    this.#children = mapValues(this.#processes, (launch) => launch());
  }

  /** @param {NodeJS.Signals} [signal] */
  async stop(signal) {
    for (const child of Object.values(this.#children).reverse()) await stage.stop(child, signal);
  }

  /** @returns {Record<string, number[]>} */
  groups() {
    return { ...mapValues(this.#children, (child) => [child.pid]), ...this.#shared };
  }
}

module.exports = { Running };
