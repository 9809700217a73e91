// nmt/documents/lines.py, for the page: plain text and subtitles. Tests hold the two equal.

const firstMatch = (pattern, text) => text.matchAll(pattern).next().value;
const keptLine = (line) => ({ before: line, text: "", after: "" });

function textDocument(text) {
  const slots = [];
  let [fence, run] = ["", []];
  for (const line of text.match(patterns.line) ?? []) {
    let [body, opening] = [line.trimEnd(), firstMatch(patterns.fence, line)];
    const isCode = fence || opening;
    if (opening && (!fence || (opening[1].startsWith(fence) && !line.slice(opening[0].length).trim()))) fence = fence ? "" : opening[1];
    const [mark] = firstMatch(patterns.listMark, body);
    const isRow = /^[> ]*\|/.test(body);
    if (isCode || has(patterns.linkDefinition, line) || !body.slice(mark.length)) {
      slots.push(keptLine(line));
      run = [];
    } else if (isRow || has(patterns.breakTag, line)) {
      slots.push(keptLine(mark), ...cells(line.slice(mark.length), isRow));
      run = [];
    } else {
      if (mark.includes("#")) body = body.replace(/\s#+$/, "");
      const slot = { before: mark, text: body.slice(mark.length), after: line.slice(body.length) };
      const last = run.at(-1)?.text;
      const mayContinue = last && /^[> \t]*$/.test(mark) && !(slot.text + last).includes("\t");
      const isFull = mayContinue && constants.wrapped <= last.length && last.length <= 2 * constants.wrapped;
      const runsOn = mayContinue && /^\p{Ll}/u.test(slot.text) && (isFull || has(patterns.mayRunOn, last));
      slot.continues = isFull && runsOn;
      run = isFull || runsOn ? [...run, slot] : [slot];
      slots.push(slot);
      const hasStop = has(patterns.endsWithStop, slot.text.replace(/[*_]+$/, "").slice(-20)) || /[:;]$/.test(slot.text);
      if (hasStop) for (const later of run.slice(1)) later.continues = true;
      if (hasStop || mark.includes("#")) run = [];
    }
  }
  return documentOf(slots);
}

function subtitleDocument(text, isVtt) {
  const seconds = (time) => time.replace(",", ".").split(":").reduce((total, part) => 60 * total + Number(part), 0);
  const slots = [];
  let [inCue, isFirst, pause, ended, run] = [false, false, 0, 0, []];
  const lines = text.match(patterns.line) ?? [];
  const timings = lines.map((line) => firstMatch(patterns.timing, line));
  const endsUtterance = (line) => has(patterns.endsWithStop, line.replace(/<[^<>]*>/g, ""));
  const isPunctuated = 4 * lines.filter(endsUtterance).length >= timings.filter(Boolean).length;
  lines.forEach((line, index) => {
    const [timing, bare] = [timings[index], line.replace(/[\r\n]+$/, "")];
    if (timing) [inCue, isFirst, pause, ended] = [true, true, seconds(timing[1]) - ended, seconds(timing[2])];
    else if (has(patterns.damagedTiming, line)) throw `Line ${index + 1} has a damaged timing`;
    inCue &&= Boolean(bare || !isVtt);
    const isLabel = timings[index + 1] && (/^\s*\d+\s*$/.test(bare) || !lines.at(index - 1).trim());
    if (timing || isLabel || !inCue || !bare.trim()) return slots.push(keptLine(line));
    let [, before, body, after] = firstMatch(patterns.cueLine, bare);
    if (body.includes("<")) [, before, body, after] = firstMatch(patterns.cueWithTags, bare);
    const begins = isFirst && (pause > constants.longestPause || (!isPunctuated && /^\p{Lu}/u.test(body)));
    const continues = run.length && body && !begins && !has(patterns.newSpeaker, bare);
    const slot = { before, text: body, after: after + line.slice(bare.length), mustHaveText: isFirst, continues };
    run = continues ? [...run, slot] : [slot];
    if (!body || endsUtterance(body) || /[\])]$/.test(body) || run.length === constants.mostCueLines) run = [];
    slots.push(slot);
    isFirst = false;
  });
  if (text.trim() && !ended && !(isVtt && text.startsWith("WEBVTT"))) throw "The file has no timings";
  return documentOf(slots, isVtt);
}

function cells(line, isRow) {
  return (isRow ? line.split(patterns.cellEdge) : [line]).flatMap((cell) => cell.split(patterns.breakTag).map((part, index) => {
    const text = index % 2 || part === "|" ? "" : part.trim();
    const start = part.indexOf(text);
    return { before: part.slice(0, start), text, after: part.slice(start + text.length) };
  }));
}

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": "\xa0", "&lrm;": "\u200e", "&rlm;": "\u200f" };

function documentOf(slots, hasEntities = false) {
  const decoded = (text) => (hasEntities ? text.replace(/&\w+;/g, (name) => ENTITIES[name] ?? name) : text);
  const escaped = (text) => (hasEntities ? text.replace(/[&<>]/g, (sign) => Object.keys(ENTITIES).find((x) => ENTITIES[x] === sign)) : text);
  const groups = [];
  for (const slot of slots) {
    if (slot.continues) groups.at(-1).push(slot);
    else if (slot.text) groups.push([slot]);
  }
  const joined = (group) => group.map((x) => x.text + (x === group.at(-1) || has(patterns.endsUnspaced, x.text) ? "" : " ")).join("");
  const paragraphs = groups.map((group) => withMarks(joined(group), decoded));

  function write(translations) {
    const lines = new Map();
    groups.forEach((group, index) => {
      if (translations[index] === paragraphs[index].text) return;
      let previous = "";
      spread(translations[index], group).forEach((part, place) => {
        const slot = group[place];
        previous = paragraphs[index].written(part, escaped) || (slot.mustHaveText ? previous : "");
        lines.set(slot, previous && slot.before + previous + slot.after);
      });
      const last = group.findLast((slot) => lines.get(slot));
      if (last !== group.at(-1) && !/[\r\n]$/.test(group.at(-1).after)) lines.set(last, lines.get(last).replace(/[\r\n]+$/, ""));
    });
    return slots.map((slot) => lines.get(slot) ?? slot.before + slot.text + slot.after).join("");
  }
  return { paragraphs: paragraphs.map(({ text }) => text), write };
}

function withMarks(text, decoded) {
  const [paragraph, spans] = [new Paragraph(), matches(patterns.span, text)];
  const inSpan = ({ index }) => spans.some((span) => span.index < index && index < span.end - 1);
  const signs = matches(patterns.inline, text).filter((match) => !(match.groups.stress && inSpan(match)));
  const lastOf = new Map(signs.map((match) => [match.groups.stress, match.index]));
  let position = 0;
  for (const { 0: sign, index, end, groups } of signs.slice(0, constants.mostMarks / 4)) {
    paragraph.add(decoded(text.slice(position, index)));
    position = end;
    if (groups.code) paragraph.keep(sign);
    else if (groups.point) paragraph.point(sign);
    else if (groups.opened || groups.link) paragraph.open(groups.opened ?? "[", sign);
    else if (groups.closed || groups.target) paragraph.close(groups.closed ?? "[", sign);
    else if (paragraph.isOpen(sign) && text[index - 1].trim()) paragraph.close(sign, sign);
    else if (text[end]?.trim() && lastOf.get(sign) > index) paragraph.open(sign, sign);
    else paragraph.add(sign);
  }
  paragraph.add(decoded(text.slice(position)));
  return paragraph;
}

function spread(translation, group) {
  const size = (text) => [...text].length;
  const breaks = matches(patterns.break, maskedKept(translation)).filter(({ end }) => !firstMatch(patterns.listMark, translation.slice(end, end + 12))[0]);
  const [total, parts] = [sum(group.map(({ text }) => size(text))), []];
  let [position, length] = [0, 0];
  group.slice(0, -1).forEach((slot, place) => {
    length += size(slot.text);
    const later = breaks.filter(({ index }) => index > position);
    const choices = later.slice(0, Math.max(later.length - (group.length - place - 2), 1));
    const distance = (index) => Math.abs(size(translation.slice(0, index)) - (size(translation) * length) / total);
    const cut = largestBy(choices, ({ index }) => 6 * ",;:.!?".includes(translation[index - 1]) - distance(index));
    parts.push(translation.slice(position, cut?.index));
    position = cut?.end ?? translation.length;
  });
  parts.push(translation.slice(position));
  if (!group.some((slot) => slot.mustHaveText)) return parts;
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
