// Bars as SVG: one row for each peer, and one panel for each figure.
const [LABELS, PANEL, BAR, ROW, TOP] = [190, 220, 160, 26, 52];

/**
 * @param {{name: string, isOurs: boolean}[]} rows
 * @param {{title: string, better: string, values: number[], show: (value: number) => string}[]} panels
 * @returns {string}
 */
function chart(rows, panels) {
  const [width, height] = [LABELS + PANEL * panels.length, TOP + ROW * rows.length + 8];
  const text = (x, y, words, more = '') => `<text x="${x}" y="${y}"${more}>${words}</text>`;
  const names = rows.map(({ name }, row) => text(LABELS - 12, TOP + ROW * row + 14, name, ' text-anchor="end"'));
  const bars = panels.flatMap(({ title, better, values, show }, place) => {
    const x = LABELS + PANEL * place;
    const bar = (value, row) => {
      const [y, length] = [TOP + ROW * row, Math.ceil((BAR * value) / Math.max(...values))];
      const fill = rows[row].isOurs ? '#1f6feb' : '#afb8c1';
      return `<rect x="${x}" y="${y}" width="${length}" height="18" fill="${fill}"/>${text(x + length + 6, y + 14, show(value))}`;
    };
    return [
      text(x, 22, title, ' font-weight="bold"'),
      text(x, 39, `${better} is better`, ' fill="#59636e"'),
      ...values.map(bar),
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    '<title>The turn with one tool, in each runtime</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...names,
    ...bars,
    '</svg>\n',
  ].join('\n');
}

module.exports = { chart };
