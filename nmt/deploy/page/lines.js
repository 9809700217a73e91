// plain_text.py, subtitles.py and lines.py of nmt/documents/, for the page. One table of cases tests both.

const keptLine = (line) => ({ before: line, text: "", after: "" });

function textDocument(text) {
  const slots = [];
  let [fence, run] = ["", []];
  for (const line of text.match(patterns.line) ?? []) {
    const [body, opening] = [line.trimEnd(), firstMatch(patterns.fence, line)];
    const isCode = fence || opening;
    if (opening && (!fence || (opening[1].startsWith(fence) && !line.slice(opening[0].length).trim()))) fence = fence ? "" : opening[1];
    const [mark] = firstMatch(patterns.listMark, body);
    if (isCode || has(patterns.linkDefinition, line) || !body.slice(mark.length)) {
      slots.push(keptLine(line));
      run = [];
      continue;
    }
    const [slot, last] = [{ before: mark, text: body.slice(mark.length), after: line.slice(body.length) }, run.at(-1)?.text];
    slots.push(slot);
    const isRow = slot.text.startsWith("|");
    const mayContinue = last && !isRow && /^[> \t]*$/.test(mark) && !(slot.text + last).includes("\t");
    const isFull = mayContinue && constants.wrapped <= size(last) && size(last) <= 2 * constants.wrapped;
    const runsOn = mayContinue && /^\p{Ll}/u.test(slot.text) && (isFull || has(patterns.mayRunOn, last));
    slot.continues = isFull && runsOn;
    if (!isFull && !runsOn) run = [];
    run.push(slot);
    const hasStop = endsWithStop(slot.text.slice(-99).replace(/[*_]+$/, "")) || /[:;]$/.test(slot.text);
    if (hasStop) for (const later of run.slice(1)) later.continues = true;
    if (hasStop || isRow || mark.includes("#")) run = [];
  }
  return linesDocument(slots, withTypedMarkup);
}

function withoutRepeatedMarkup(correction, sentence) {
  const signs = matches(patterns.typedMarkup, correction);
  const isMarkup = (sign, { opened, closed, stress, code, edge }) => {
    if (opened || closed) return ["opened", "closed"].every((end) => signs.some(({ groups }) => groups[end] === (opened || closed)));
    if (plain(sentence) === sentence) return false;
    if (!stress) return !code && !edge;
    return signs.filter((x) => x[0] === sign && correction.slice(Math.max(x.index - 1, 0), x.end + 1) !== ` ${sign} `).length > 1;
  };
  return correction.replace(patterns.typedMarkup, (sign, ...rest) => {
    return isMarkup(sign, rest.at(-1)) && !sentence.includes(sign) ? "" : sign;
  });
}

function withTypedMarkup(text) {
  const [segment, inSpans] = [new Segment(), new Set(matches(patterns.span, text).flatMap(({ index, end }) => range(index + 1, end - 1)))];
  const found = matches(patterns.typedMarkup, text).filter(({ groups, index }) => !(groups.stress && inSpans.has(index)));
  const lastOf = new Map(found.map((match) => [match.groups.stress, match.index]));
  let position = 0;
  for (const { 0: sign, index, end, groups } of found.slice(0, constants.mostMarks / 4)) {
    segment.add(text.slice(position, index));
    position = end;
    const [before, after] = [text[index - 1]?.trim(), text[end]?.trim()];
    if (groups.code) segment.keep(sign);
    else if (groups.edge) sign === "|" && (before || after) && text[0] !== "|" ? segment.add(sign) : segment.boundary(sign);
    else if (groups.point) segment.point(sign);
    else if (groups.opened || groups.link) segment.open(groups.opened ?? "[", sign);
    else if (groups.closed || groups.target) segment.close(groups.closed ?? "[", sign);
    else if (segment.isOpen(sign) && before) segment.close(sign, sign);
    else if (after && lastOf.get(sign) > index) segment.open(sign, sign);
    else segment.add(sign);
  }
  segment.add(text.slice(position));
  return segment;
}

function subtitleDocument(text, isVtt) {
  const seconds = (time) => time.replace(",", ".").split(":").reduce((total, part) => 60 * total + Number(part), 0);
  const [slots, cues, lines] = [[], [], text.match(patterns.line) ?? []];
  const timings = lines.map((line) => firstMatch(patterns.timing, line));
  let [inCue, ended] = [false, 0];
  lines.forEach((line, index) => {
    const [timing, bare] = [timings[index], line.replace(/[\r\n]+$/, "")];
    if (timing) {
      cues.push({ pause: seconds(timing[1]) - ended, lines: [] });
      [inCue, ended] = [true, seconds(timing[2])];
    } else if (has(patterns.damagedTiming, line)) throw `Line ${index + 1} has a damaged timing`;
    inCue &&= Boolean(bare || !isVtt);
    const isLabel = timings[index + 1] && (/^\d+$/.test(bare.trim()) || !lines.at(index - 1).trim());
    if (timing || isLabel || !inCue || !bare.trim()) return slots.push(keptLine(line));
    bare.split("\\N").forEach((part, place, { length }) => {
      slots.push(cueSlot(part, place + 1 < length ? "\\N" : line.slice(bare.length)));
      cues.at(-1).lines.push(slots.at(-1));
    });
  });
  if (text.trim() && !cues.length && !(isVtt && text.startsWith("WEBVTT"))) throw "The file has no timings";
  joinSentences(cues);
  const escaped = (part) => (isVtt ? part.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;") : part);
  return linesDocument(slots, (cue) => withTags(cue, isVtt), escaped, true);
}

function cueSlot(line, ending) {
  const slots = [[patterns.tagsBeforeWords, patterns.tagsAfterWords], [patterns.beforeWords, patterns.afterWords]].map(([first, last]) => {
    const [before] = firstMatch(first, line);
    const [, after] = firstMatch(last, line.slice(before.length));
    return { before, text: line.slice(before.length, line.length - after.length), after: after + ending };
  });
  return slots[Number(slots[0].text.includes("<"))];
}

function joinSentences(cues) {
  const words = cues.map((cue) => cue.lines.map(({ text }) => text.replace(patterns.cueTag, "").trim()));
  const isPunctuated = 4 * words.filter((lines) => lines.some(endsWithStop)).length >= cues.length;
  let run = [];
  cues.forEach((cue, index) => {
    const neighbours = new Set([...(words[index - 1] ?? []), ...(words[index + 1] ?? [])]);
    cue.lines.forEach((slot, place) => {
      const line = words[index][place];
      const [isRolling, hasStop] = [neighbours.has(line), endsWithStop(line)];
      const begins = !place && (cue.pause > constants.longestPause || (!isPunctuated && /^\p{Lu}/u.test(line)));
      if (begins || isRolling || !line || has(patterns.newSpeaker, slot.before + slot.text)) run = [];
      slot.continues = run.length && place;
      run.push(slot);
      if (hasStop && (isPunctuated || !/^\p{Ll}/u.test(run[0].text))) for (const later of run.slice(1)) later.continues = true;
      if (hasStop || isRolling || !line || /[\])]$/.test(line) || run.length === constants.mostCueLines) run = [];
    });
  });
}

function withTags(text, isVtt) {
  const segment = new Segment();
  function character(entity, decimal, hexadecimal, name) {
    const code = decimal ? Number(decimal) : hexadecimal ? parseInt(hexadecimal, 16) : constants.entities[name];
    return (0x20 <= code && code < 0xd800) || (0xe000 <= code && code < 0xf0000) ? String.fromCodePoint(code) : entity;
  }
  const add = (between) => segment.add(isVtt ? between.replace(patterns.entity, character) : between);
  let position = 0;
  for (const { 0: tag, index, end, groups } of matches(patterns.cueTag, text)) {
    add(text.slice(position, index));
    if (groups.opened) segment.open(groups.opened, tag);
    else groups.closed ? segment.close(groups.closed, tag) : segment.point(tag);
    position = end;
  }
  add(text.slice(position));
  return segment;
}

function linesDocument(slots, segmentOf, escaped = (text) => text, areCues = false) {
  const groups = [];
  for (const slot of slots) {
    if (slot.continues) groups.at(-1).push(slot);
    else if (slot.text) groups.push([slot]);
  }
  const joined = (group) => group.map((x) => x.text + (x === group.at(-1) || has(patterns.endsUnspaced, x.text.slice(-2)) ? "" : " ")).join("");
  const segments = groups.map((group) => segmentOf(joined(group)));

  function write(translations) {
    const lines = new Map();
    groups.forEach((group, index) => {
      if (translations[index] === segments[index].text) return;
      const parts = spread(translations[index], group);
      (areCues ? balanced(parts) : parts).forEach((part, place) => {
        const [slot, text] = [group[place], segments[index].written(part, escaped)];
        lines.set(slot, text || areCues ? slot.before + (text || constants.blank) + slot.after : "");
      });
      const last = group.findLast((slot) => lines.get(slot)) ?? group[0];
      if (last !== group.at(-1) && !/[\r\n]$/.test(group.at(-1).after)) lines.set(last, lines.get(last).replace(/[\r\n]+$/, ""));
    });
    return slots.map((slot) => lines.get(slot) ?? slot.before + slot.text + slot.after).join("");
  }
  return { segments: segments.map(({ text }) => text), write };
}

function spread(translation, group) {
  const beginsItem = (end) => firstMatch(patterns.listMark, [...translation.slice(end, end + 24)].slice(0, 12).join(""))[0];
  const breaks = matches(patterns.break, maskedKept(translation)).filter(({ index, end }) => index && !beginsItem(end));
  breaks.forEach((one, place) => (one.start = (breaks[place - 1]?.start ?? 0) + size(translation.slice(breaks[place - 1]?.index, one.index))));
  const [whole, total, parts] = [size(translation), sum(group.map(({ text }) => size(text))), []];
  let [position, length, first, ideal] = [0, 0, 0, 0];
  group.slice(0, -1).forEach((slot, place) => {
    const wanted = (whole * (length += size(slot.text))) / total;
    const last = Math.min(Math.max(breaks.length - (group.length - place - 2) - 1, first), breaks.length - 1);
    while (breaks[ideal]?.start < wanted) ideal++;
    const nearest = Math.min(Math.max(ideal, first), last);
    const choices = range(Math.max(nearest - constants.nearBreaks, first), Math.min(nearest + constants.nearBreaks, last) + 1);
    const cut = largestBy(choices, (x) => 6 * ",;:.!?".includes(translation[breaks[x].index - 1]) - Math.abs(breaks[x].start - wanted));
    parts.push(translation.slice(position, breaks[cut]?.index));
    [position, first] = choices.length ? [breaks[cut].end, cut + 1] : [translation.length, first];
  });
  return [...parts, translation.slice(position)];
}

function balanced(parts) {
  const opened = [];
  return parts.map((part) => {
    const start = opened.join("");
    for (const mark of part.match(patterns.mark) ?? []) {
      if (kindOf(mark) === OPEN) opened.push(mark);
      if (kindOf(mark) === CLOSE) opened.pop();
    }
    return start + part + opened.map((mark) => markOf(CLOSE, numberOf(mark))).reverse().join("");
  });
}
