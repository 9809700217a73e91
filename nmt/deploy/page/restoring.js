// nmt/documents/restoring.py, for the page. One table of cases tests both.

// The source's words, and the output's parts, each with the source word that it comes from, or -1.
function restored({ units, marks, free, inCapitals, isHeading }, text, read, written, attention, tokenizer) {
  if (isHeading && read.at(-1) === ".") read = read.slice(0, -1);
  const found = matches(patterns.outputUnit, text);
  const [toOutput, toSource] = [overlaps(found.map(([word]) => word), written), overlaps(units.map((unit) => unit.read), read)];
  let output = found.map(({ 0: word, index }, row) => {
    const overTokens = read.map((_, token) => sum(toOutput[row].map((share, step) => share * (attention[step]?.[token] ?? 0))));
    const weights = toSource.map((shares) => sum(shares.map((share, token) => share * overTokens[token])));
    return { gap: text.slice(found[row - 1]?.end ?? 0, index), text: word, weights: weights.map((x) => x / Math.max(sum(weights), 1e-9)) };
  });
  if (isHeading && output.length > 1 && output.at(-1).text === ".") output.pop();
  for (const column of putInPlaceOfStandIns(units, output)) putMissing(units, column, output);
  if (free !== null) output = withoutStrays(units, output, free + (text.includes("<unk>") ? "<>" : ""), tokenizer);
  for (const unit of output) if (inCapitals && !unit.isKept) unit.text = unit.text.toUpperCase();
  capitaliseFirstTerm(units, output);
  for (const unit of output) unit.weights = unit.weights.map((weight, column) => weight + 0.5 * (unit.text === units[column].text));
  const parts = withMarksPlaced(marks, [0, units.length], [0, output.length], units, output).filter(([part]) => part);
  units.forEach(({ kept }, column) => isMark(kept) && keepNesting(kept, pairsAround(column, marks), parts));
  return { words: units.map((unit) => unit.text), parts };
}

function overlaps(units, tokens) {
  const isLaterByte = (token) => byteOf(token) >> 6 === 2;
  const lengths = tokens.map((token) => (byteOf(token) === null ? [...token.replaceAll(SPACE, "")].length : Number(!isLaterByte(token))));
  const ends = (sizes) => sizes.reduce((sofar, size) => [...sofar, sofar.at(-1) + size], [0]);
  const [unitEnds, tokenEnds] = [ends(units.map((unit) => [...unit.replaceAll(" ", "")].length)), ends(lengths)];
  const scale = unitEnds.at(-1) / Math.max(tokenEnds.at(-1), 1);
  return units.map((_, unit) => tokens.map((token, place) => {
    const [start, size] = [tokenEnds[place] - isLaterByte(token), Math.max(lengths[place], 1)];
    return Math.max(Math.min(unitEnds[unit + 1], (start + size) * scale) - Math.max(unitEnds[unit], start * scale), 0) / (size * Math.max(scale, 1e-9));
  }));
}

const claim = (unit, units, column) => Object.assign(unit, { text: units[column].kept, isKept: true, weights: units.map((_, other) => Number(other === column)) });
const replaceStretch = ([start, end], units, column, output) => output.splice(start, end - start, claim(output[start], units, column));

function putInPlaceOfStandIns(units, output) {
  return range(0, units.length).filter((column) => {
    const span = units[column];
    if (span.kept === undefined) return false;
    const copies = output.filter((unit) => !unit.isKept && (unit.text === span.read || span.spellings?.includes(unit.text.toLowerCase())) && !readsItsTerm(span));
    const alike = units.slice(column).filter((other) => other.kept !== undefined && other.read === span.read).length;
    const stretch = (readsItsTerm(span) || !span.read) && findStretch(plain(span.kept), output);
    if (copies.length) claim(copies.length === alike ? copies[0] : largestBy(copies, (unit) => unit.weights[column]), units, column);
    else if (stretch) replaceStretch(stretch, units, column, output);
    return !copies.length && !stretch;
  });
}

function findStretch(text, output) {
  const wanted = text.toLowerCase().match(patterns.outputUnit) ?? [];
  const first = output.findIndex((_, row) => wanted.every((word, offset) => !output[row + offset]?.isKept && output[row + offset]?.text.toLowerCase() === word));
  return wanted.length && first >= 0 && [first, first + wanted.length];
}

function putMissing(units, column, output) {
  const [span, weightAt] = [units[column], (row) => output[row]?.weights[column] ?? 0];
  const free = range(0, output.length).filter((row) => isWord(output[row].text) && !output[row].isKept);
  const numbers = free.filter((row) => isDigits(output[row].text) && weightAt(row) >= constants.likely);
  const best = largestBy(numbers.length ? numbers : free, weightAt);
  const [weight, likeWord] = [weightAt(best), isWord(span.read + span.kept) || [...constants.wordPlaceholders, ...constants.numberPlaceholders].includes(span.read)];
  if (weight >= constants.likely && readsItsTerm(span))
    return replaceStretch(bestStretch(output.map((_, row) => (free.includes(row) ? weightAt(row) - weight / 2 : -Infinity))), units, column, output);
  const isNumber = isDigits(span.read) || span.spellings || [...constants.numberPlaceholders].includes(span.read);
  if (isNumber && (numbers.length || weight >= constants.sure)) return claim(output[best], units, column);
  const gluedLeft = column > 0 && !span.gap;
  const opens = units[column + 1]?.gap === "" && !gluedLeft && !likeWord;
  const place = weight >= constants.likely && likeWord ? best : placeBetween(column, column + 1, opens, [0, units.length], [0, output.length], units, output);
  const [added, next] = [claim({ gap: gluedLeft && !likeWord ? "" : " " }, units, column), output[place]];
  if (next && (opens || place === 0)) [added.gap, next.gap] = [next.gap, opens ? "" : " "];
  else if (next && likeWord && isWord(next.text)) next.gap = " ";
  output.splice(place, 0, added);
}

function placeBetween(before, after, opens, within, room, units, output) {
  const [earlier, later, rows] = [range(within[0], before), range(after, within[1]), range(...room)];
  if (!earlier.length || !rows.length) return room[0];
  if (!later.some((column) => units[column].read)) return room[1];
  if (!later.some((column) => isWord(units[column].text))) return (rows.findLast((row) => isWord(output[row].text)) ?? room[1] - 1) + 1;
  const neighbour = opens ? later[0] : earlier.at(-1);
  let row = largestBy(rows, (row) => output[row].weights[neighbour]);
  if (!output[row].weights[neighbour]) return room[0] + Math.floor((rows.length * earlier.length) / (earlier.length + later.length));
  while (!opens && row + 1 < room[1] && earlier.slice(-3).includes(output[row + 1].weights.indexOf(largest(output[row + 1].weights)))) row++;
  return opens ? row : row + 1;
}

function withoutStrays(units, output, free, tokenizer) {
  const [leftToTheModel, kept] = [units.filter((unit) => unit.kept === undefined).map(({ read }) => read), []];
  const hasStandIns = units.some((unit) => unit.kept !== undefined && isDigits(unit.read) && unit.read !== unit.text);
  function isMadeUp({ text, weights }) {
    const found = firstMatch(patterns.numberOrSign, text);
    if (found?.index !== 0 || isFree(found[0], free)) return false;
    if (leftToTheModel.includes(text)) return !leftToTheModel.splice(leftToTheModel.indexOf(text), 1);
    const source = units[weights.indexOf(largest(weights))];
    const isFromAWord = source.kept === undefined && /^\p{L}+$/u.test(source.read) && largest(weights) >= constants.sure;
    return !(isFromAWord && has(patterns.mayTranslateAWord, text) && tokenizer.knows(source.read, constants.knownWord));
  }
  let gap = "";
  for (const unit of output) {
    const isDecade = hasStandIns && unit.text === "s" && !unit.gap && kept.at(-1)?.isKept;
    if (!unit.isKept && (isDecade || isMadeUp(unit))) {
      gap ||= unit.gap;
      continue;
    }
    const last = kept.at(-1);
    if (last && (unit.isKept || last.isKept) && has(patterns.wouldMerge, [...plain(last.text)].at(-1) + [...plain(unit.text)][0])) gap = " ";
    unit.gap = last ? unit.gap || (isWord(unit.text) ? gap : "") : "";
    kept.push(unit);
    gap = "";
  }
  return kept;
}

function capitaliseFirstTerm(units, output) {
  const [first, sourceFirst] = [output, units].map((side) => side.find(({ text }) => isWord(text)));
  const isTerm = first && units.some((unit) => unit.kind === "term" && unit.kept === first.text);
  if (isTerm && /^\p{Lu}/u.test(sourceFirst.text) && first.text === first.text.toLowerCase()) first.text = first.text.replace(/^./u, (letter) => letter.toUpperCase());
}

function bestStretch(scores) {
  let [best, bestSum, first, total] = [[0, 0], -Infinity, 0, 0];
  scores.forEach((score, place) => {
    if (total <= 0) [first, total] = [place, 0];
    total += score;
    if (total > bestSum) [best, bestSum] = [[first, place + 1], total];
  });
  return best;
}

function withMarksPlaced(marks, within, room, units, output) {
  const stretches = new Map();
  const outsideOthers = (place) => [...stretches.values()].find(([start, end]) => start < place && place < end)?.[1] ?? place;
  const pointFor = (mark) => placeBetween(mark.first, mark.first, false, within, room, units, output);
  const isWhole = (mark) => Number(Boolean(mark.opening && mark.closing));
  for (const mark of marks.filter((mark) => !mark.isPoint).sort((a, b) => isWhole(a) - isWhole(b))) {
    const free = range(...room).filter((row) => ![...stretches.values()].some(([start, end]) => start <= row && row < end));
    const isEmpty = mark.first >= mark.last || !free.length;
    stretches.set(mark, isEmpty ? Array(2).fill(outsideOthers(pointFor(mark))) : stretchFor(mark, within, room, free, units, output));
  }
  let lastPoint = room[0];
  for (const mark of marks.filter((mark) => mark.isPoint)) {
    lastPoint = outsideOthers(Math.max(pointFor(mark), lastPoint));
    stretches.set(mark, [lastPoint, lastPoint]);
  }
  const origin = ({ weights }) => (weights.some(Boolean) ? weights.indexOf(largest(weights)) : -1);
  const plainParts = (start, end) => output.slice(start, end).flatMap((unit) => [[unit.gap, -1], [unit.text, origin(unit)]]);
  const order = (mark) => [Number(!mark.closing && !mark.isPoint) - Number(!mark.opening), ...stretches.get(mark)];
  const parts = [];
  let position = room[0];
  for (const mark of [...marks].sort((a, b) => order(a).map((key, place) => key - order(b)[place]).find(Boolean) ?? 0)) {
    const [start, end] = stretches.get(mark).map((place) => Math.max(place, position));
    parts.push(...plainParts(position, start));
    const [spaceBefore, spaceAfter] = mark.spaces ?? [];
    if (start < end || (spaceBefore && !spaceAfter && start < room[1])) {
      parts.push([output[start].gap, -1]);
      output[start].gap = "";
    } else if (spaceBefore && start > room[0]) parts.push([" ", -1]);
    parts.push([mark.opening, -1], ...withMarksPlaced(mark.inner, [mark.first, mark.last], [start, end], units, output), [mark.closing, -1]);
    position = end;
  }
  return [...parts, ...plainParts(position, room[1])];
}

function stretchFor(mark, within, room, free, units, output) {
  let share = (row) => sum(output[row].weights.slice(mark.first, mark.last)) / Math.max(sum(output[row].weights), 1e-9);
  if (![...units.slice(within[0], mark.first), ...units.slice(mark.last, within[1])].some(({ text }) => isWord(text))) share = () => 1;
  else if (!free.some(share)) {
    const inSource = (row) => within[0] + ((row - room[0] + 0.5) * (within[1] - within[0])) / (room[1] - room[0]);
    share = (row) => Number(mark.first <= inSource(row) && inSource(row) < mark.last);
  }
  const least = largest(free.map(share)) / 2;
  let [start, end] = bestStretch(range(0, room[1]).map((row) => (free.includes(row) ? share(row) - least : -Infinity)));
  while (end - start > 1 && mark.last < within[1] && isWord(units[mark.last - 1].text) && !isWord(output[end - 1].text)) end--;
  while (end - start > 1 && mark.first > within[0] && isWord(units[mark.first].text) && !isWord(output[start].text)) start++;
  return [mark.opening ? start : room[0], mark.closing ? end : room[1]];
}

const isMark = (text) => Boolean(text) && text.match(patterns.mark)?.[0] === text;

function pairsAround(column, marks) {
  const mark = marks.find(({ first, last }) => first <= column && column < last);
  const either = mark?.opening || mark?.closing;
  return mark ? [...(isMark(either) ? [numberOf(either)] : []), ...pairsAround(column, mark.inner)] : [];
}

function keepNesting(kept, pairs, parts) {
  const [texts, places] = [parts.map(([text]) => text), []];
  const is = (text, kind) => isMark(text) && kindOf(text) === kind;
  const opened = texts.filter((text) => is(text, CLOSE) && !texts.includes(markOf(OPEN, numberOf(text)))).map(numberOf).reverse();
  [...texts, ""].forEach((text, place) => {
    if (String(opened) === String(pairs)) places.push(place);
    if (is(text, OPEN)) opened.push(numberOf(text));
    if (is(text, CLOSE)) opened.splice(opened.indexOf(numberOf(text)), 1);
  });
  const now = texts.indexOf(kept);
  if (places.includes(now)) return;
  const next = largestBy(places, (place) => -Math.abs(place - now));
  const isAfterAWord = next > 0 && !is(texts[next - 1], OPEN) && texts[next - 1].trim();
  parts.splice(next, 0, ...(isAfterAWord ? [[" ", -1], parts[now]] : [parts[now], [" ", -1]]));
  parts.splice(now + 2 * (next < now), 1);
}
