// markup.py, sentences.py, glossary.py and memory.py of nmt/documents/, for the page. Tests hold the two equal.

let patterns, constants; // Python's own, set at the start

const [OPEN, CLOSE, POINT, KEEP] = [0, 1, 2, 3];
const sum = (values) => values.reduce((a, b) => a + b, 0);
const range = (start, end) => Array.from({ length: Math.max(end - start, 0) }, (_, offset) => start + offset);
const has = (pattern, text) => text.search(pattern) >= 0;
const isWord = (text) => /[\p{L}\p{N}]/u.test(text);
const matches = (pattern, text) => [...text.matchAll(pattern)].map((x) => Object.assign(x, { end: x.index + x[0].length }));
const plain = (text) => text.replace(patterns.reserved, "");
const kindOf = (mark) => Math.floor((mark.codePointAt(0) - constants.firstMark) / constants.mostMarks);
const numberOf = (mark) => (mark.codePointAt(0) - constants.firstMark) % constants.mostMarks;
const markOf = (kind, number) => String.fromCodePoint(constants.firstMark + kind * constants.mostMarks + number);
const fold = (text) => text.normalize("NFKC").replace(/[’`]/g, "'");
const maskedKept = (text) => text.replace(patterns.mark, (mark) => (kindOf(mark) === KEEP ? "\0".repeat(mark.length) : mark));

// The first of the items with the largest key.
function largestBy(items, key) {
  return items.reduce((best, item) => (key(item) > key(best) ? item : best), items[0]);
}

class Paragraph {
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
    text.split(new RegExp(`(${patterns.reserved.source})`, "u")).forEach((part, index) => (index % 2 ? this.point(part) : this.parts.push(part)));
  }
  point(meaning) {
    this.parts.push(this.mark(POINT, meaning));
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
    return parts.map((part, index) => (index % 2 && this.meanings.get([...part][0])) || escaped(plain(part))).join("");
  }
}

const masked = (text) => maskedKept(text).replace(patterns.span, (span) => (/^\p{Nd}+$/u.test(span) ? span : "\0".repeat(span.length)));

function splitSentences(paragraph, sentenceEnd) {
  const cuts = [...new Set([0, ...matches(sentenceEnd, masked(paragraph)).map(({ end }) => end), paragraph.length])];
  return cuts.slice(1).map((end, place) => paragraph.slice(cuts[place], end));
}

// Strings that stay as they are, and sentences to translate.
function splitParagraph(paragraph, sentenceEnd, tooLong, isKnown) {
  const [sentences, pieces] = [splitSentences(paragraph, sentenceEnd), []];
  for (let first = 0; first < sentences.length; ) {
    const joined = (size) => sentences.slice(first, first + size).join("");
    const size = range(1, Math.min(constants.mostJoined, sentences.length - first) + 1).findLast((size) => isKnown(joined(size)));
    pieces.push(...(size ? [joined(size)] : shortEnough(sentences[first], tooLong)).flatMap(withEdges));
    first += size ?? 1;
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

function shortEnough(text, tooLong) {
  const [hidden, middle] = [masked(text), text.length >> 1];
  if (text.length < 2 || !tooLong(plain(hidden).replace(/\0+/g, "10"))) return [text];
  for (const [pattern, reach] of [[/[,;:，、]\s*/gu, middle / 2], [/\s+/gu, middle], [/[^\0](?!\p{M})|\0(?!\0)/gu, Infinity]]) {
    const cuts = matches(pattern, hidden).map(({ end }) => end).filter((end) => Math.abs(end - middle) < reach && end < text.length);
    const cut = largestBy(cuts, (end) => -Math.abs(end - middle));
    if (cut) return [text.slice(0, cut), text.slice(cut)].flatMap((half) => shortEnough(half, tooLong));
  }
  return [text];
}

function withEdges(text) {
  if (!/\p{L}/u.test(masked(text))) return [text];
  const [start, end] = [text.length - text.trimStart().length, text.trimEnd().length];
  return [text.slice(0, start), { text: text.slice(start, end) }, text.slice(end)];
}

class Glossary {
  terms = new Map();
  mostWords = 0;
  constructor(pairs) {
    for (const [source, target] of pairs) {
      const words = source.match(patterns.unit);
      const key = fold(words.join(" ")).toLowerCase();
      this.terms.set(key, (this.terms.get(key) ?? new Map()).set(fold(words.join("")), target));
      this.mostWords = Math.max(this.mostWords, words.length);
    }
  }
  find(text) {
    const units = matches(patterns.unit, text);
    return units.flatMap((unit, first) => range(first, Math.min(first + this.mostWords, units.length)).flatMap((last) => {
      const words = units.slice(first, last + 1).map(([word]) => word);
      const [spellings, written] = [this.terms.get(fold(words.join(" ")).toLowerCase()), fold(words.join(""))];
      const shouted = written === written.toUpperCase() && written !== written.toLowerCase();
      const term = spellings && (spellings.get(written) ?? spellings.get(written.toLowerCase()) ?? (shouted && [...spellings.values()][0]));
      return term ? [{ start: unit.index, end: units[last].end, term }] : [];
    }));
  }
}

const memoryKey = (sentence) => fold(clean(plain(sentence).replace(patterns.invisible, "")));

class Memory {
  constructor(pairs) {
    this.rows = new Map(pairs.map((pair) => [memoryKey(pair[0]), pair]));
  }
  get(sentence) {
    return this.rows.get(memoryKey(sentence))?.[1];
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
