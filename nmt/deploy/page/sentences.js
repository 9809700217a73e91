// segments.py, sentences.py, glossary.py and memory.py of nmt/documents/, for the page. One table of cases tests both.

let patterns, constants; // Python's own, set at the start

const [OPEN, CLOSE, POINT, KEEP] = [0, 1, 2, 3];
const sum = (values) => values.reduce((a, b) => a + b, 0);
const range = (start, end) => Array.from({ length: Math.max(end - start, 0) }, (_, offset) => start + offset);
const has = (pattern, text) => text.search(pattern) >= 0;
const size = (text) => [...text].length; // in characters, as Python counts
const firstMatch = (pattern, text) => text.matchAll(pattern).next().value;
const endsWithStop = (line) => has(patterns.endsWithStop, [...line.slice(-40)].slice(-20).join(""));
const isWord = (text) => /[\p{L}\p{N}]/u.test(text);
const matches = (pattern, text) => [...text.matchAll(pattern)].map((x) => Object.assign(x, { end: x.index + x[0].length }));
const plain = (text) => text.replace(patterns.reserved, "");
const kindOf = (mark) => Math.floor((mark.codePointAt(0) - constants.firstMark) / constants.mostMarks);
const numberOf = (mark) => (mark.codePointAt(0) - constants.firstMark) % constants.mostMarks;
const markOf = (kind, number) => String.fromCodePoint(constants.firstMark + kind * constants.mostMarks + number);
const fold = (text) => text.normalize("NFKC").replace(/[’`]/g, "'");
const maskedKept = (text) => text.replace(patterns.mark, (mark) => (kindOf(mark) === KEEP ? "\0".repeat(mark.length - 1) + constants.keepEnd : mark));

// The first of the items with the largest key.
function largestBy(items, key) {
  return items.reduce((best, item) => (key(item) > key(best) ? item : best), items[0]);
}

class Segment {
  parts = [];
  meanings = new Map();
  opened = [];
  get text() {
    return this.parts.join("");
  }
  mark(kind, meaning) {
    const mark = markOf(kind, this.meanings.size);
    this.meanings.set(mark, meaning);
    return mark;
  }
  add(text) {
    text.split(new RegExp(`(${patterns.reserved.source}|\f)`, "u")).forEach((part, index) => {
      if (index % 2 === 0) this.parts.push(part);
      else part === constants.boundary ? this.boundary(part) : this.point(part);
    });
  }
  point(meaning) {
    this.parts.push(this.mark(POINT, meaning));
  }
  boundary(meaning) {
    this.parts.push(constants.boundary + this.mark(POINT, meaning) + constants.boundary);
  }
  keep(text) {
    this.parts.push(this.mark(KEEP, text) + plain(text) + constants.keepEnd);
  }
  open(name, meaning) {
    this.opened.push([name, this.parts.length]);
    this.point(meaning);
  }
  isOpen(name) {
    return this.opened.slice(-20).some(([other]) => other === name);
  }
  close(name, meaning) {
    if (!this.isOpen(name)) return this.point(meaning);
    const [[, place]] = this.opened.splice(this.opened.findLastIndex(([other]) => other === name));
    const [point, number] = [this.parts[place], numberOf(this.parts[place])];
    this.meanings.set(markOf(OPEN, number), this.meanings.get(point)).set(markOf(CLOSE, number), meaning);
    this.parts[place] = markOf(OPEN, number);
    this.parts.push(markOf(CLOSE, number));
  }
  written(translation, escaped) {
    const parts = translation.split(new RegExp(`(${patterns.mark.source})`, "u"));
    return parts.map((part, index) => (index % 2 && this.meanings.get([...part][0])) || escaped(plain(part).replaceAll(constants.boundary, ""))).join("");
  }
}

const masked = (text) => maskedKept(text).replace(patterns.span, (span) => (/^\p{Nd}+$/u.test(span) ? span : "\0".repeat(span.length)));

function splitSentences(paragraph, sentenceEnd) {
  const cuts = [...new Set([0, ...matches(sentenceEnd, masked(paragraph)).map(({ end }) => end), paragraph.length])];
  return cuts.slice(1).map((end, place) => paragraph.slice(cuts[place], end));
}

// Strings that stay as they are, and sentences to translate.
function splitParagraph(paragraph, sentenceEnd, tooLong, isKnown) {
  const [mark] = firstMatch(patterns.listMark, paragraph);
  const [sentences, pieces] = [splitSentences(paragraph.slice(mark.length), sentenceEnd), [mark]];
  for (let first = 0; first < sentences.length; ) {
    const joined = (size) => sentences.slice(first, first + size).join("");
    const count = range(1, Math.min(constants.mostJoined, sentences.length - first) + 1).findLast((size) => isKnown(joined(size)));
    const text = joined(count ?? 1);
    for (const part of count ? [[text, masked(text)]] : shortEnough(text, masked(text), tooLong)) pieces.push(...withEdges(...part));
    first += count ?? 1;
  }
  return pieces.filter(Boolean);
}

function assembled(pieces, next) {
  const parts = [];
  pieces.forEach((piece, place) => {
    if (piece.text && pieces[place - 1]?.text && !has(patterns.endsUnspaced, plain(parts.at(-1)))) parts.push(" ");
    parts.push(piece.text ? next() : piece);
  });
  return parts.join("");
}

function shortEnough(text, hidden, tooLong) {
  const [shown, middle] = [hidden.replace(/\0+/g, "10"), size(text) >> 1];
  const isHuge = size(shown) > constants.mostSentenceCharacters || shown.match(patterns.reserved)?.length > constants.mostSentenceMarks;
  if (!middle || !(isHuge || tooLong(plain(shown)))) return [[text, hidden]];
  for (const [pattern, reach] of [[patterns.cut0, middle * 0.75], [patterns.cut1, middle * 0.75], [patterns.cut2, Infinity]]) {
    let [position, characters] = [0, 0];
    const cuts = matches(pattern, hidden).map(({ end }) => {
      [position, characters] = [end, characters + size(text.slice(position, end))];
      return { end, distance: Math.abs(characters - middle) };
    });
    const cut = largestBy(cuts.filter(({ end, distance }) => distance < reach && end < text.length), ({ distance }) => -distance)?.end;
    if (cut) return [[0, cut], [cut]].flatMap((half) => shortEnough(text.slice(...half), hidden.slice(...half), tooLong));
  }
  return [[text, hidden]];
}

function withEdges(text, hidden) {
  if (!/\p{L}/u.test(hidden)) return [text];
  const [start, end] = [firstMatch(patterns.leading, text)[0].length, text.length - firstMatch(patterns.trailing, text)[1].length];
  return [text.slice(0, start), { text: text.slice(start, end) }, text.slice(end)];
}

class Glossary {
  terms = new Map();
  mostWords = 0;
  constructor(pairs) {
    for (const [source, target] of pairs) {
      const words = source.match(patterns.unit);
      const key = fold(words.join(" ")).toLowerCase();
      this.terms.set(key, (this.terms.get(key) ?? new Map()).set(fold(words.join("")), plain(target)));
      this.mostWords = Math.max(this.mostWords, words.length);
    }
  }
  find(text) {
    const units = matches(patterns.unit, text);
    return units.flatMap((unit, first) => range(first, Math.min(first + this.mostWords, units.length)).flatMap((last) => {
      const words = units.slice(first, last + 1).map(([word]) => word);
      const [spellings, written] = [this.terms.get(fold(words.join(" ")).toLowerCase()), fold(words.join(""))];
      const term = spellings && (spellings.get(written) ?? spellings.get(written.toLowerCase()) ?? (isUpper(written) && [...spellings.values()][0]));
      return term ? [{ start: unit.index, end: units[last].end, term }] : [];
    }));
  }
}

const memoryKey = (sentence) => clean(plain(sentence).replace(patterns.invisible, "")).replace(patterns.notRaised, fold);
const untagged = (text) => clean(text.replace(patterns.toolTag, ""));
const unquoted = (text) => firstMatch(patterns.quoted, text)?.[2] ?? text;
const withoutNumbers = (text) => text.replace(patterns.number, "0");
const formOf = (key) => withoutNumbers(unquoted(untagged(key))).toUpperCase();
const isUpper = (text) => text === text.toUpperCase() && text !== text.toLowerCase();

function adapted(source, target, sentence) {
  if (has(patterns.toolTag, sentence)) return;
  [source, target] = [source, target].map(untagged);
  const quoted = firstMatch(patterns.quoted, sentence);
  if (quoted || has(patterns.quoted, source)) [source, target, sentence] = [source, target, sentence].map(unquoted);
  if (withoutNumbers(source) !== withoutNumbers(sentence) && !isUpper(source) && !isUpper(sentence)) return;
  const [old, now, written] = [source, sentence, target].map((text) => text.match(patterns.number) ?? []);
  const changes = old.map((number, place) => [number, now[place]]).filter(([a, b]) => a !== b);
  const isOnce = (number, numbers) => numbers.filter((other) => other === number).length === 1;
  if (changes.some((change) => change.includes("1") || !isOnce(change[0], old) || !isOnce(change[0], written))) return;
  if (changes.length && !written.every((number) => old.includes(number))) return;
  target = target.replace(patterns.number, (number) => new Map(changes).get(number) ?? number);
  if (isUpper(sentence) && !isUpper(source)) target = target.toUpperCase();
  return quoted ? quoted[1] + target + quoted[3] : target;
}

class Memory {
  constructor(pairs) {
    this.rows = new Map(pairs.map(([source, target]) => [memoryKey(source), [source, plain(target)]]));
    this.byForm = new Map([...this.rows.keys()].map((key) => [formOf(key), key]));
  }
  get(sentence) {
    const key = memoryKey(sentence);
    if (this.rows.has(key)) return this.rows.get(key)[1];
    const known = this.byForm.get(formOf(key));
    return known && adapted(known, this.rows.get(known)[1], key);
  }
  near(sentence) {
    const [key, found] = [memoryKey(sentence), []];
    for (const [other, [source, translation]] of this.rows) {
      const similarity = (shared) => (200 * shared) / (key.length + other.length);
      if (other === key || similarity(Math.min(key.length, other.length)) < constants.near) continue;
      found.push({ source, translation, similarity: similarity(commonLength(key, other)) });
    }
    return found.filter((x) => x.similarity >= constants.near).sort((a, b) => b.similarity - a.similarity).slice(0, constants.mostNear);
  }
}

// Of the longest common subsequence.
function commonLength(a, b) {
  const row = new Uint16Array(b.length + 1);
  for (let i = 0; i < a.length; i++)
    for (let j = 0, diagonal = 0; j < b.length; j++) {
      const above = row[j + 1];
      row[j + 1] = a[i] === b[j] ? diagonal + 1 : Math.max(above, row[j]);
      diagonal = above;
    }
  return row[b.length];
}
