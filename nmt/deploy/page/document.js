// nmt/documents/sentences.py, for the page. Sentences end where the browser says they do.

const sum = (values) => values.reduce((a, b) => a + b, 0);
const placeOfLargest = (values) => values.indexOf(largest(values));
const isAlphanumeric = (text) => /[\p{L}\p{N}]/u.test(text);
const replaceSpans = (text, { patterns }, by) =>
  text.replace(patterns.span, (span, unread, at) => by(span, Boolean(unread), at));

// Strings that stay as they are, and sentences to translate. Together they are the whole text.
function splitDocument(text, settings, tooLong) {
  const segmenter = new Intl.Segmenter("en", { granularity: "sentence" });
  const pieces = text.split(/(?<=[\n\t])/).flatMap((line) => {
    const [mark] = line.match(settings.patterns.listMark);
    line = line.slice(mark.length);
    const masked = replaceSpans(line, settings, (span, unread) => (unread ? span : "X".repeat(span.length)));
    const sentences = [];
    for (const { index, segment } of segmenter.segment(masked)) {
      // Browsers know no abbreviations. A title such as "Dr." or "dott." is short, and a name follows it.
      const afterTitle = /(^|\s)(\p{Lu}|Mrs?|Ms|Dr|St|Sra?|[Dd]ott|[Ss]ig|[Pp]rof)\.\s*$/u.test(sentences.at(-1) ?? "");
      sentences.push((afterTitle ? sentences.pop() : "") + line.slice(index, index + segment.length));
    }
    const short = sentences.flatMap((sentence) => shortEnough(sentence, settings, tooLong));
    return [mark, ...short.flatMap((sentence) => withEdges(sentence, settings))];
  });
  return pieces.filter(Boolean);
}

function shortEnough(text, settings, tooLong) {
  if (text.length < 2 || !tooLong(replaceSpans(text, settings, () => settings.standIns[0]))) return [text];
  const [masked, middle] = [replaceSpans(text, settings, (span) => "\0".repeat(span.length)), text.length >> 1];
  for (const [pattern, reach] of [[/[,;:，、]\s*/gu, middle / 2], [/\s+/gu, middle], [/[^\0](?!\p{M})|\0(?!\0)/gu, Infinity]]) {
    const ends = [...masked.matchAll(pattern)].map((found) => found.index + found[0].length);
    const cuts = ends.filter((end) => Math.abs(end - middle) < reach && end < text.length);
    const cut = cuts[placeOfLargest(cuts.map((end) => -Math.abs(end - middle)))];
    if (cut) return [text.slice(0, cut), text.slice(cut)].flatMap((half) => shortEnough(half, settings, tooLong));
  }
  return [text];
}

function withEdges(text, settings) {
  if (!/\p{L}/u.test(replaceSpans(text, settings, () => ""))) return [text];
  const blanked = replaceSpans(text, settings, (span, unread) => (unread ? " ".repeat(span.length) : span));
  const [start, end] = [blanked.length - blanked.trimStart().length, blanked.trimEnd().length];
  return [text.slice(0, start), withStandIns(text.slice(start, end), settings), text.slice(end)];
}

function withStandIns(text, settings) {
  const [spans, unread] = [[], []];
  const ownNumbers = replaceSpans(text, settings, () => " ").match(/\d+/g) ?? [];
  let tried = 0;
  const read = replaceSpans(text, settings, (span, isUnread, at) => {
    if (isUnread) return unread.push(span), " ";
    let number;
    do number = settings.standIns[tried++] ?? String(60 + tried - settings.standIns.length);
    while (ownNumbers.includes(number));
    spans.push([number, span]);
    const [before, after] = [text[at - 1] ?? "", text[at + span.length] ?? ""];
    return (/[\p{L}\p{N}}]/u.test(before) ? " " : "") + number + (isAlphanumeric(after) ? " " : "");
  });
  return { text, read, spans, unread };
}

// The source's words, and the output's parts, each with the source word that it attended to most, or -1.
function restored(sentence, text, source, output, attention, { sure, likely, patterns }) {
  const shares = attention.map((row) => row.map((weight) => weight / (sum(row) || 1)));
  const weights = output.map(({ places }) =>
    source.map((word) => sum(places.map((row) => sum(word.places.map((at) => shares[row][at] ?? 0)))) / places.length),
  );
  const [read, words] = [source, output].map((side) => side.map((word) => word.text));
  const spans = new Map(sentence.spans);
  const standIns = (word) => (word.match(/[0-9]+/g) ?? []).filter((number) => spans.has(number));
  const withSpans = (word) => word.replace(/[0-9]+/g, (number) => spans.get(number) ?? number);
  const [written, appended, copied] = [words.map(withSpans), [], words.flatMap(standIns)];
  let free = [...words.keys()].filter((row) => isAlphanumeric(words[row]) && !standIns(words[row]).length);
  for (const [number, span] of sentence.spans.filter(([number]) => !copied.includes(number))) {
    const weight = (row) => sum(weights[row].filter((_, word) => standIns(read[word]).includes(number)));
    const row = free[placeOfLargest(free.map(weight))];
    if (row === undefined || weight(row) < likely) appended.push(span);
    else {
      const old = words[row].match(/[0-9]+/) ?? (weight(row) >= sure && words[row].match(patterns.word));
      written[row] = old ? words[row].replace(old[0], () => span) : `${span} ${words[row]}`;
      free = free.filter((other) => other !== row);
    }
  }
  const parts = words.flatMap((word, row) => {
    const at = text.indexOf(word);
    const gap = at < 0 ? "" : text.slice(0, at);
    if (at >= 0) text = text.slice(at + word.length);
    return [[gap, -1], [written[row], largest(weights[row]) > 0 ? placeOfLargest(weights[row]) : -1]];
  });
  parts.push([text, -1], ...[...appended, ...sentence.unread].map((span) => [` ${span}`, -1]));
  return { words: read.map(withSpans), parts: parts.filter(([part]) => part) };
}
