// nmt/documents/protecting.py, for the page. Tests hold the two equal.

const isDigits = (text) => /^\p{Nd}+$/u.test(text);

// `direction` has the model's alphabet, and its glossary. A translation that `isGiven` needs only the marks.
function protect(marked, direction, countTokens, isGiven) {
  let { text, marks, spans } = withoutMarks(marked);
  if (isGiven) spans = spans.map((span) => ({ ...span, read: "" }));
  else spans = withoutOverlaps([...spans, ...spansIn(text, direction, countTokens)]);
  const words = [...spans, {}].map((span, place) => text.slice(spans[place - 1]?.end ?? 0, span.start)).join(" ");
  if (!/\p{L}/u.test(words) && !spans.some((span) => span.isTerm))
    return { copied: marked, isForeign: has(direction.foreign, text.replace(patterns.span, " ")) };
  const inCapitals = !isGiven && has(patterns.shouted, words);
  const isHeading = !isGiven && has(patterns.heading, text);
  marks = withInnerMarks(spans, marks);
  const units = unitsOf(text, spans, direction);
  if (inCapitals) toUsualCase(units, countTokens);
  return { read: clean(units.map((unit) => unit.gap + unit.read).join("")), units, marks: nested(marks, units), inCapitals, isHeading };
}

function spansIn(text, { foreign, rareQuotes, quote, glossary, placeholders }, countTokens) {
  const readTerm = (words) => (!placeholders || countTokens(words) <= constants.knownTerm ? words : undefined);
  const found = (pattern, read, among = text) => matches(pattern, among).map(({ 0: kept, index, end }) => ({ start: index, end, kept, read }));
  const terms = glossary.find(text).map(({ start, end, term }) => ({ start, end, kept: term, read: readTerm(text.slice(start, end)), isTerm: true }));
  const enclosing = (part) => part.match(patterns.enclosing)?.length ?? 0;
  const atEdges = sum([patterns.openingEdge, patterns.closingEdge].map((edge) => enclosing(text.match(edge)?.[0] ?? "")));
  return [
    ...found(patterns.unread, ""),
    ...found(patterns.span),
    ...found(foreign, undefined, text.replace(patterns.span, (span) => "\0".repeat(span.length))),
    ...terms,
    ...(atEdges < enclosing(text) ? [] : found(patterns.enclosing, "")),
    ...found(rareQuotes, quote),
  ];
}

function withoutOverlaps(spans) {
  const kept = [];
  for (const span of spans.sort((a, b) => b.end - b.start - (a.end - a.start)))
    if (kept.every((other) => span.end <= other.start || other.end <= span.start)) kept.push(span);
  return kept.sort((a, b) => a.start - b.start);
}

function withoutMarks(marked) {
  let [text, position] = ["", 0];
  const [marks, spans] = [[], []];
  for (const { 0: mark, index, end } of matches(patterns.mark, marked)) {
    [text, position] = [text + marked.slice(position, index), end];
    if (kindOf(mark) === KEEP && plain(mark).trim()) {
      spans.push({ start: text.length, end: text.length + plain(mark).length, kept: mark });
      text += plain(mark);
    } else marks.push({ place: text.length, mark });
  }
  return { text: text + marked.slice(position), marks, spans };
}

// Moves the marks that lie within a span into it, and gives the others.
function withInnerMarks(spans, marks) {
  const all = marks;
  for (const span of spans.filter((span) => plain(span.kept) === span.kept && !span.isTerm)) {
    const inner = marks.filter(({ mark }) => {
      const [start, end] = all.filter((other) => numberOf(other.mark) === numberOf(mark)).map(({ place }) => place);
      return span.start <= start && end <= span.end && start < span.end && (start > span.start || end < span.end);
    });
    for (const { place, mark } of [...inner].reverse()) span.kept = span.kept.slice(0, place - span.start) + mark + span.kept.slice(place - span.start);
    marks = marks.filter((mark) => !inner.includes(mark));
  }
  return marks;
}

function unitsOf(text, spans, { apostrophes, placeholders }) {
  const [units, free] = [[], [...placeholders]];
  let [position, numbers] = [0, 0];
  function add(start, end, unit) {
    const last = units.at(-1);
    const gap = last && (start > last.end || (isDigits(last.read.slice(-1)) && isDigits(unit.read.slice(0, 1)))) ? " " : "";
    units.push({ ...unit, start, end, gap, text: text.slice(start, end) });
  }
  const number = () => constants.standIns[numbers++] ?? String(60 + numbers - constants.standIns.length);
  for (const span of [...spans, null]) {
    for (const { 0: word, index, end } of matches(patterns.unit, text.slice(position, span?.start)))
      add(position + index, position + end, { read: [...word].map((letter) => apostrophes[letter] ?? letter).join("") });
    if (!span) break;
    add(span.start, span.end, { ...span, read: span.read ?? free.shift() ?? (plain(span.kept) === "1" ? "1" : number()) });
    position = span.end;
  }
  return units;
}

function toUsualCase(units, countTokens) {
  units.filter(({ read }) => read === read.toUpperCase() && read !== read.toLowerCase()).forEach((unit, place) => {
    const [first, ...rest] = unit.read;
    const [small, capitalised] = [unit.read.toLowerCase(), first + rest.join("").toLowerCase()];
    unit.read = place === 0 || countTokens(capitalised) < countTokens(small) ? capitalised : small;
  });
}

function nested(marks, units) {
  const stack = [{ inner: [] }];
  for (const { place, mark } of marks) {
    const [before, after] = [units.filter(({ end }) => end <= place).length, units.filter(({ start }) => start < place).length];
    if (kindOf(mark) === OPEN) {
      stack.at(-1).inner.push({ first: before, last: units.length, opening: mark, closing: "", inner: [] });
      stack.push(stack.at(-1).inner.at(-1));
    } else if (kindOf(mark) === CLOSE && stack.length > 1) {
      const closed = stack.pop();
      Object.assign(closed, { last: Math.max(after, closed.first), closing: mark });
    } else if (kindOf(mark) === CLOSE) stack[0].inner = [{ first: 0, last: after, opening: "", closing: mark, inner: stack[0].inner }];
    else stack.at(-1).inner.push({ first: after, last: after, opening: mark, closing: "", inner: [], isPoint: true, spaces: [units[after - 1]?.end < place, units[after]?.start > place] });
  }
  return stack[0].inner;
}
