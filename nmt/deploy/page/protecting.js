// protecting.py and checking.py of nmt/documents/, for the page. One table of cases tests both.

const isDigits = (text) => /^\p{Nd}+$/u.test(text);
const isBlank = (text) => /^\s$/.test(text ?? "");
const readsItsTerm = (unit) => unit.kind === "term" && unit.read === unit.text;
const spanOf = ({ 0: kept, index, end }, kind, read) => ({ start: index, end, kind, kept, read });

// `direction` has the model's alphabet, and its glossary. A translation that `isGiven` needs only the marks.
function protect(marked, direction, tokenizer, isGiven) {
  let { text, codes, spans } = withoutMarks(marked);
  spans = isGiven ? spans.map((span) => ({ ...span, read: "" })) : spansIn(text, spans, direction, tokenizer);
  const words = [...spans, {}].map((span, place) => text.slice(spans[place - 1]?.end ?? 0, span.start)).join(" ");
  if (!/\p{L}/u.test(words) && !spans.some((span) => span.kind === "term"))
    return { copied: marked, isForeign: has(direction.foreign, text.replace(patterns.span, " ")) };
  const inCapitals = !isGiven && has(patterns.shouted, words);
  const endsUnread = spans.at(-1)?.end === text.length && spans.at(-1).read === "";
  const isHeading = !isGiven && (has(patterns.heading, text) || (endsUnread && !has(patterns.stop, words)));
  codes = withInnerMarks(spans, codes);
  const brackets = bracketsIn(spans, codes);
  const units = unitsOf(text, spans, new Set(brackets.map(({ place }) => place)), direction);
  if (inCapitals) toUsualCase(units, tokenizer);
  const marks = nested([...codes, ...brackets].sort((a, b) => a.place - b.place), units);
  let read = clean(units.map((unit) => unit.gap + unit.read).join(""));
  if (isHeading && has(patterns.headingEnd, read) && tokenizer.characters.has(".")) read += ".";
  return { read, units, marks, free: isGiven ? null : direction.alphabet.written, inCapitals, isHeading };
}

function faultIn(output, { read, units, free }) {
  const items = (text) => text.replaceAll("<unk>", "").match(patterns.numberOrSign) ?? [];
  const without = (all, some) => some.reduce((left, item) => (left.includes(item) ? left.toSpliced(left.indexOf(item), 1) : left), all);
  const spans = units.filter((unit) => unit.kept !== undefined && !readsItsTerm(unit)).map((unit) => unit.read);
  if (without(items(spans.join(" ")), items(output)).length) return "lost";
  const words = output.toLowerCase().match(patterns.unit) ?? [];
  if (units.some(({ spellings }) => spellings && !spellings.some((word) => words.includes(word)))) return "lost";
  return without(items(output), items(read)).some((item) => !isFree(item, free)) ? "added" : null;
}

const isFree = (item, free) => [...item].every((character) => free.includes(character));

function spansIn(text, kept, direction, tokenizer) {
  const { foreign, inWords, glossary, placeholders } = direction;
  const hidden = text.replace(inWords, (signs) => constants.asLetter.repeat(signs.length));
  const inText = (match) => ({ ...match, 0: text.slice(match.index, match.end) });
  const found = (pattern, among = hidden) => (has(patterns.mayHaveSpan, text) ? matches(pattern, among).map(inText) : []);
  const enclosing = (part) => part.match(patterns.enclosing)?.length ?? 0;
  const atEdges = sum([patterns.openingEdge, patterns.closingEdge].map((edge) => enclosing(text.match(edge)?.[0] ?? "")));
  const readTerm = (words) => (!placeholders || tokenizer.knows(clean(words), constants.knownWord) ? words : undefined);
  const isWordInCapitals = (match) => match.groups.roman && text === text.toUpperCase() && /[^IVX]/.test(match[0]);
  const spans = [
    ...kept,
    ...(atEdges < enclosing(text) ? [] : matches(patterns.enclosing, text).map((mark) => spanOf(mark, "other", ""))),
    ...glossary.find(text).map(({ start, end, term }) => ({ start, end, kind: "term", kept: term, read: readTerm(text.slice(start, end)) })),
    ...found(patterns.span).filter((x) => !isWordInCapitals(x)).map((x) => spanOf(x, x.groups.number ? "number" : "word")),
    ...matches(foreign, hidden.replace(patterns.span, (span) => "\0".repeat(span.length))).map((x) => spanOf(inText(x), "word")),
    ...found(patterns.unread).map((sign) => spanOf(sign, "other", "")),
    ...found(patterns.numberOrSign).map((sign) => signSpan(sign, direction)),
    ...matches(patterns.punctuation, text).map((mark) => punctuationSpan(mark, text, direction, tokenizer)),
  ];
  return withSignsJoined(withLabelUnread(withoutOverlaps(spans.filter(Boolean)), text), text).map((span) => {
    if (span.read !== undefined) return span;
    if (span.kind === "sign") return placeholders && isBlank(text[span.start - 1]) && isBlank(text[span.end]) ? span : { ...span, read: "" };
    const isKnown = () => !placeholders && tokenizer.knows(span.kept, 1);
    return span.kind === "number" && isDigits(span.kept) && (span.kept === "1" || isKnown()) ? { ...span, read: span.kept } : span;
  });
}

function signSpan(sign, { alphabet }) {
  if (isDigits(sign[0])) return spanOf(sign, "number");
  if (alphabet.spelling.includes(sign[0])) return null;
  if (alphabet.signs.includes(sign[0])) return spanOf(sign, "other", sign[0]);
  return Object.entries(constants.brackets).flat().includes(sign[0]) ? spanOf(sign, "other", "") : spanOf(sign, "sign");
}

function punctuationSpan(mark, text, { alphabet, apostrophes }, tokenizer) {
  if (constants.quotes.includes(mark[0])) return alphabet.marks.includes(mark[0]) ? null : spanOf(mark, "other", alphabet.marks.includes('"') ? '"' : "");
  if (tokenizer.characters.has(mark[0]) || mark[0] in apostrophes || tokenizer.knows(mark[0], 3)) return null;
  const isInWord = /\p{L}$/u.test(text.slice(0, mark.index)) && /^\p{L}/u.test(text.slice(mark.end));
  const usual = isInWord ? "-" : has(patterns.stop, mark[0]) ? "." : ",";
  const isInside = mark.index > 0 && (usual === "." || mark.end < text.length);
  return spanOf(mark, "other", isInside && tokenizer.characters.has(usual) ? usual : "");
}

function withoutOverlaps(spans) {
  const [kept, isMarked] = [[], (span) => Number(has(patterns.mark, span.kept))];
  for (const span of spans.sort((a, b) => isMarked(b) - isMarked(a) || b.end - b.start - (a.end - a.start)))
    if (kept.every((other) => span.end <= other.start || other.end <= span.start)) kept.push(span);
  return kept.sort((a, b) => a.start - b.start);
}

const isAsWritten = (span, text) => span.read === undefined && span.kept === text.slice(span.start, span.end);

function withLabelUnread(spans, text) {
  if (spans[0]?.start !== 0 || spans[0].kind === "number" || isWord([...text][0])) return spans;
  let [count, end] = [0, 0];
  for (; spans[count] && !text.slice(end, spans[count].start).trim() && isAsWritten(spans[count], text); count++) end = spans[count].end;
  const isLabel = count && /^\s\p{Lu}/u.test(text.slice(end));
  return isLabel ? [{ start: 0, end, kind: "other", kept: text.slice(0, end), read: "" }, ...spans.slice(count)] : spans;
}

function withSignsJoined(spans, text) {
  const groups = [];
  for (const span of spans) {
    const pair = [groups.at(-1)?.at(-1), span];
    const arePlain = pair.every((x) => x && isAsWritten(x, text) && x.kind !== "term");
    const between = text.slice(pair[0]?.end, span.start);
    if (arePlain && !(pair.some((x) => x.kind === "sign") ? between.trim() : between)) groups.at(-1).push(span);
    else groups.push([span]);
  }
  return groups.map((group) => {
    const [{ start }, { end }] = [group[0], group.at(-1)];
    const kind = ["word", "number", "sign"].find((kind) => group.some((span) => span.kind === kind));
    return group.length > 1 ? { start, end, kind, kept: text.slice(start, end) } : group[0];
  });
}

function bracketsIn(spans, codes) {
  const [pairs, opened] = [[], []];
  for (const span of spans.filter(({ read }) => read === "")) {
    if (Object.values(constants.brackets).includes(span.kept)) opened.push(span);
    else if (opened.length && opened.at(-1).kept === constants.brackets[span.kept]) {
      const first = opened.pop();
      if (first.end < span.start && !codes.some(({ place }) => first.start < place && place <= span.start))
        pairs.push({ place: first.start, kind: OPEN, mark: first.kept }, { place: span.start, kind: CLOSE, mark: span.kept });
    }
  }
  return pairs;
}

function withoutMarks(marked) {
  let [text, position] = ["", 0];
  const [codes, spans] = [[], []];
  for (const { 0: mark, index, end } of matches(patterns.mark, marked)) {
    [text, position] = [text + marked.slice(position, index), end];
    if (kindOf(mark) === KEEP && plain(mark).trim()) {
      spans.push({ start: text.length, end: text.length + plain(mark).length, kind: isDigits(plain(mark)) ? "number" : "word", kept: mark });
      text += plain(mark);
    } else codes.push({ place: text.length, kind: Math.min(kindOf(mark), POINT), mark });
  }
  return { text: text + marked.slice(position), codes, spans };
}

// Moves the marks that lie within a span into it, and returns the others.
function withInnerMarks(spans, codes) {
  const all = codes;
  for (const span of spans.filter((span) => plain(span.kept) === span.kept && span.kind !== "term")) {
    const inner = codes.filter(({ mark }) => {
      const [start, end] = all.filter((other) => numberOf(other.mark) === numberOf(mark)).map(({ place }) => place);
      return span.start <= start && start < end && end <= span.end && (start > span.start || end < span.end);
    });
    if (codes.some((x) => span.start < x.place && x.place < span.end && kindOf(x.mark) !== POINT && !inner.includes(x))) continue;
    for (const { place, mark } of [...inner].reverse()) span.kept = span.kept.slice(0, place - span.start) + mark + span.kept.slice(place - span.start);
    codes = codes.filter((code) => !inner.includes(code));
  }
  return codes;
}

function unitsOf(text, spans, skipped, { apostrophes, placeholders, speltStandIns }) {
  const [units, taken] = [[], new Set(text.match(patterns.numberOrSign))];
  const [forWords, forNumbers] = [constants.wordPlaceholders, constants.numberPlaceholders].map((kind) => [...placeholders].filter((x) => kind.includes(x)));
  const numbers = [...constants.standIns, ...range(61, 61 + spans.length + taken.size).map(String)].filter((x) => !taken.has(x));
  function add(start, end, unit) {
    const last = units.at(-1);
    const gap = last && (start > last.end || (isDigits(last.read.slice(-1)) && isDigits(unit.read.slice(0, 1)))) ? " " : "";
    units.push({ ...unit, start, end, gap, text: text.slice(start, end) });
  }
  let position = 0;
  for (const span of [...spans, null]) {
    for (const { 0: word, index, end } of matches(patterns.unit, text.slice(position, span?.start)))
      add(position + index, position + end, { read: [...word].map((letter) => apostrophes[letter] ?? letter).join("") });
    if (!span) break;
    const isSmall = span.read === undefined && span.kind === "number" && has(patterns.smallNumber, text.slice(span.start, span.end));
    const [word, spellings] = (isSmall && speltStandIns.find(([x]) => !(text.toLowerCase() + units.map(({ read }) => read).join(" ")).includes(x))) || [];
    if (!skipped.has(span.start)) add(span.start, span.end, { ...span, spellings, read: span.read ?? word ?? (span.kind === "number" ? forNumbers : forWords).shift() ?? numbers.shift() });
    position = span.end;
  }
  return units;
}

function toUsualCase(units, tokenizer) {
  units.filter(({ read }) => read === read.toUpperCase() && read !== read.toLowerCase()).forEach((unit, place) => {
    const [first, ...rest] = unit.read;
    const [small, capitalised] = [unit.read.toLowerCase(), first + rest.join("").toLowerCase()];
    unit.read = place === 0 || tokenizer.split(capitalised).length < tokenizer.split(small).length ? capitalised : small;
  });
}

function nested(codes, units) {
  const stack = [{ inner: [] }];
  for (const { place, kind, mark } of codes) {
    const [before, after] = [units.filter(({ end }) => end <= place).length, units.filter(({ start }) => start < place).length];
    if (kind === OPEN) {
      stack.at(-1).inner.push({ first: before, last: units.length, opening: mark, closing: "", inner: [] });
      stack.push(stack.at(-1).inner.at(-1));
    } else if (kind === CLOSE && stack.length > 1) {
      const closed = stack.pop();
      Object.assign(closed, { last: Math.max(after, closed.first), closing: mark });
    } else if (kind === CLOSE) stack[0].inner = [{ first: 0, last: after, opening: "", closing: mark, inner: stack[0].inner }];
    else stack.at(-1).inner.push({ first: after, last: after, opening: mark, closing: "", inner: [], isPoint: true, spaces: [units[after - 1]?.end < place, units[after]?.start > place] });
  }
  return stack[0].inner;
}
