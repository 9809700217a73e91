// Only one page of sentences is ever in the document, and their text enters it through text nodes alone.
"use strict";
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const lines = data.sources.map((_, line) => line);
const gain = (line) => data.chrf[line] - data.baseline.chrf[line];
const ORDERS = {
  line: (a, b) => data.lines[a] - data.lines[b],
  worst: (a, b) => data.chrf[a] - data.chrf[b],
  best: (a, b) => data.chrf[b] - data.chrf[a],
  gained: (a, b) => gain(b) - gain(a),
  lost: (a, b) => gain(a) - gain(b),
};
const PIECE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}])[\p{L}\p{N}\p{M}])+|\S/gu;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const pieces = (text) => [...text.matchAll(PIECE)];
const same = (a, b) => (data.lowercase ? a.toLowerCase() === b.toLowerCase() : a === b);

// The places, in each text, of the pieces in their longest common subsequence.
function shared(first, second) {
  const [a, b] = [first, second].map((text) => pieces(text).map((piece) => piece[0]));
  const length = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      length[i][j] = same(a[i], b[j]) ? length[i + 1][j + 1] + 1 : Math.max(length[i + 1][j], length[i][j + 1]);
  const kept = [new Set(), new Set()];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (same(a[i], b[j])) [i++, j++].forEach((place, side) => kept[side].add(place));
    else if (length[i + 1][j] >= length[i][j + 1]) i++;
    else j++;
  }
  return kept;
}

// A sentence runs as its language does, unless it has no letter that runs that way.
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}\p{sc=Syriac}]/u;
const direction = (text, side) => (data.directions[side] === "rtl" && RIGHT_TO_LEFT.test(text) ? "rtl"
  : data.directions[side] === "ltr" && /\p{sc=Latin}/u.test(text) ? "ltr" : "auto");

// The word that was clicked, as [kind, word]. It stands in a field, which the browser restores on Back.
const chosen = () => JSON.parse(byId("word").value || "[]");

function marked(text, kept, tag) {
  const node = element("div", { dir: direction(text, 1) });
  const [kind, word] = chosen();
  const wanted = kind === (tag === "del" ? "missing" : "extra") ? pieces(word).map((piece) => piece[0]) : [];
  const all = pieces(text);
  let end = 0, markedUntil = 0;
  all.forEach((piece, place) => {
    if (wanted.length && wanted.every((part, offset) => same(part, all[place + offset]?.[0] ?? ""))) markedUntil = place + wanted.length;
    const shown = kept.has(place) ? piece[0] : element(tag, {}, piece[0]);
    node.append(text.slice(end, piece.index), place < markedUntil ? element("mark", {}, shown) : shown);
    end = piece.index + piece[0].length;
  });
  return node;
}

function compared(line, output) {
  const references = data.references.map((texts) => ({ text: texts[line], kept: shared(texts[line], output) }));
  const closest = references.reduce((best, other) => (other.kept[0].size > best.kept[0].size ? other : best));
  return {
    source: element("div", { dir: direction(data.sources[line], 0) }, data.sources[line]),
    references: references.map(({ text, kept }) => marked(text, kept[0], "del")),
    output: marked(output, closest.kept[1], "ins"),
  };
}

function tableRow(line) {
  const { source, references, output } = compared(line, data.outputs[line]);
  const cell = (label, ...children) => {
    const node = element("td", {}, ...children);
    node.dataset.label = label;
    return node;
  };
  const outputs = [output];
  const score = [data.chrf[line].toFixed(1)];
  if (data.baseline && data.baseline.outputs[line] !== data.outputs[line]) {
    outputs.push(element("small", {}, "baseline: ", element("bdi", { dir: direction(data.baseline.outputs[line], 1) }, data.baseline.outputs[line])));
    score.push(element("small", {}, signed(gain(line))));
  }
  const seen = data.seen[line] ? [element("small", { title: "The source or the reference stands in the training data" }, "seen")] : [];
  return element("tr", {}, element("td", {}, String(data.lines[line]), ...seen), cell("Source", source),
    cell("Reference", ...references), cell("Output", ...outputs), element("td", {}, ...score));
}

const signed = (number) => (number > 0 ? "+" : "") + number.toFixed(1);

function change(line) {
  const { source, references, output } = compared(line, data.outputs[line]);
  const rows = [[`${signed(gain(line))} chrF`, [source]], ["Reference", references], ["Model", [output]],
    ["Baseline", [compared(line, data.baseline.outputs[line]).output]]];
  return element("dl", { className: "change" },
    ...rows.flatMap(([label, nodes]) => [element("dt", {}, label), element("dd", {}, ...nodes)]));
}

let searchable, matches, start;
const folded = (text) => text.normalize("NFC").toLowerCase();

function filter() {
  const query = folded(byId("search").value.trim());
  const sides = [data.sources, ...data.references, data.outputs, data.baseline?.outputs ?? []];
  if (query) searchable ??= lines.map((line) => folded(sides.map((texts) => texts[line]).join("\n")));
  const [kind, word] = chosen();
  const among = kind ? data[kind].find(([other]) => other === word)[1] : lines;
  Object.assign(byId("all"), { hidden: !kind, textContent: `✕ ${kind}: ${word}` });
  matches = among.filter((line) => !query || searchable[line].includes(query)).sort(ORDERS[byId("order").value]);
  show(0);
}

function show(first) {
  start = first;
  const page = matches.slice(start, start + PAGE_SIZE);
  byId("rows").replaceChildren(...page.map(tableRow));
  const [from, to, total] = [start + 1, start + page.length, matches.length].map((n) => n.toLocaleString("en"));
  byId("count").textContent = page.length ? `${from}–${to} of ${total}` : "No match";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_SIZE >= matches.length;
}

byId("search").oninput = byId("order").onchange = filter;
for (const [id, step] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]])
  byId(id).onclick = () => {
    show(start + step);
    byId("sentences").scrollIntoView();
  };
for (const chip of document.querySelectorAll("[data-word]"))
  chip.onclick = () => {
    byId("word").value = JSON.stringify([chip.dataset.kind, chip.dataset.word]);
    byId("search").value = "";
    filter();
    byId("sentences").scrollIntoView();
  };
byId("all").onclick = () => {
  byId("word").value = "";
  filter();
};
addEventListener("pageshow", () => setTimeout(filter)); // on Back, the fields get their old values only now
if (data.baseline)
  for (const [id, sign] of [["gained", 1], ["lost", -1]]) {
    const most = lines.filter((line) => sign * gain(line) > 0).sort(ORDERS[id]).slice(0, 5);
    byId(id).append(...(most.length ? most.map(change) : ["None"]));
  }
filter();
