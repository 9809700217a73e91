// Runs the model away from the page's own thread. It answers the same three requests as the server does.

let ort, settings, graphs, source, target;

async function unpacked(text) {
  const stream = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const countTokens = (text) => source.split(clean(text)).length;
const textOf = ({ parts }) => parts.map(([part]) => part).join("");
const directionOf = (request) => settings.directions[request.target];

// As inference/confidence.py.
function expectedChrf(weights, logProbability, written, read) {
  const features = [1, Math.log(Math.max(-logProbability, 0) / written + 0.05), Math.log(written), Math.log(read)];
  return weights ? 100 / (1 + Math.exp(-sum(weights.map((weight, place) => weight * features[place])))) : null;
}

// As Engine.search and Engine.spell_out.
async function searched(text, direction, beamSize, nBest) {
  const sentence = protect(text, direction, source);
  if (sentence.copied) return [{ words: [], parts: [[text, -1]], confidence: sentence.isForeign ? 0 : 100, doubt: sentence.isForeign ? constants.reasons.foreign : null }];
  const read = source.split(sentence.read).slice(0, settings.mostTokens);
  const search = (width, count) => beamSearch(graphs, settings, direction.tags, source.encode(read), width, count);
  let found = await search(beamSize, nBest);
  const fails = ({ ids }) => faultIn(target.join(ids.map((id) => target.vocabulary[id])), sentence);
  if (fails(found[0])) {
    const others = await search(constants.secondBeam, constants.secondBeam);
    const better = others.find((other) => other.logProbability >= found[0].logProbability - constants.secondMargin && !fails(other));
    if (better) found = [better, ...found.filter(({ ids }) => String(ids) !== String(better.ids))].slice(0, nBest);
  }
  return found.map(({ ids, attention, logProbability, cutShort }) => {
    const tokens = ids.map((id, step) => {
      const copied = id === UNK && settings.search.replace_unknown && attention[step].some(Boolean);
      const weight = (place) => (attention[step][place] ?? 0) + isWord(read[place]);
      return copied ? read[largestBy([...read.keys()], weight)] : target.vocabulary[id];
    });
    const confidence = cutShort ? null : expectedChrf(direction.calibration, logProbability, ids.length + 1, read.length + 1);
    const reason = cutShort ? "cut" : (faultIn(target.join(tokens), sentence) ?? ((confidence ?? 100) < constants.doubtful && "unsure"));
    return { ...restored(sentence, target.join(tokens), read, tokens, attention, source), confidence, doubt: constants.reasons[reason] ?? null };
  });
}

async function withMarksOf(text, translation, direction) {
  const [sentence, byPerson] = [protect(text, direction, source, true), { confidence: 100, from_memory: true }];
  translation = clean(withoutRepeatedMarkup(translation, text)) || translation;
  if (sentence.copied) return { words: [], parts: [[translation, -1]], ...byPerson };
  translation = clean(plain(translation));
  const [read, written] = [source.split(sentence.read), target.split(translation)].map((side) => side.slice(0, settings.mostTokens));
  const attention = await attentionAlong(graphs, direction.tags, source.encode(read), target.encode(written));
  return { ...restored(sentence, translation, read, written, attention, source), ...byPerson };
}

function opened(request) {
  const [suffix] = request.name.toLowerCase().match(/\.\w+$/) ?? [];
  if (![".txt", ".srt", ".vtt"].includes(suffix)) throw "This page opens .txt, .srt and .vtt files; nmt-translate and nmt-serve open more";
  const [bytes, { sentenceEnd, memory }] = [bytesOf(request.data), directionOf(request)];
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2)] ?? "utf-8";
  let text;
  try {
    text = new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw "The file is not UTF-8 text; save it as that";
  }
  const mark = text.startsWith("\ufeff") ? "\ufeff" : "";
  text = text.replaceAll("\ufeff", "");
  const { segments, write } = suffix === ".txt" ? textDocument(text) : subtitleDocument(text, suffix === ".vtt");
  const tooLong = (part) => countTokens(part) > settings.longestSentence;
  return {
    paragraphs: segments.map((segment) => splitParagraph(segment, sentenceEnd, tooLong, (part) => memory.get(part))),
    write: (translations) => mark + write(translations),
  };
}

function configure(given) {
  ({ patterns, constants } = settings = given);
  const compiled = (pattern) => new RegExp(pattern, "gu");
  for (const name in patterns) patterns[name] = compiled(patterns[name]);
  for (const direction of Object.values(settings.directions)) {
    for (const name in direction.patterns) direction[name] = compiled(direction.patterns[name]);
    Object.assign(direction, { glossary: new Glossary(direction.glossary), memory: new Memory(direction.memory) });
  }
  [source, target] = [settings.source, settings.target].map((side) => new Tokenizer(side, patterns));
}

const requests = {
  async start({ packed, ...given }) {
    configure(given.settings);
    const [runtime, wasm, encoder, step] = await Promise.all(
      [packed.runtime, packed.wasm, packed.encoder, packed.step].map(unpacked),
    );
    // A page opened from disk may import nothing but a data URL, against which the runtime could resolve no address.
    const code = new TextDecoder().decode(runtime).replaceAll("import.meta.url", '"about:blank"');
    ort = await import(`data:text/javascript,${encodeURIComponent(code)}`);
    Object.assign(ort.env.wasm, { wasmBinary: wasm, numThreads: 1 });
    graphs = { encoder: await ort.InferenceSession.create(encoder), step: await ort.InferenceSession.create(step) };
  },

  read: (request) => ({ sentences: opened(request).paragraphs.flat().filter((piece) => piece.text).map((piece) => piece.text) }),

  async sentences(request) {
    const [direction, { beam_size }, { alternatives }, answers] = [directionOf(request), settings.search, request, []];
    for (const { text, correction } of request.sentences) {
      const given = correction ?? direction.memory.get(text);
      const best = given ? await withMarksOf(text, given, direction) : (await searched(text, direction, beam_size, 1))[0];
      if (given && !correction && !direction.memory.rows.has(memoryKey(text))) best.doubt = constants.reasons.adapted;
      const others = alternatives ? await searched(text, direction, Math.max(beam_size, alternatives + 1), alternatives + 1) : [];
      const distinct = [best, ...others].filter((option, place, all) => place === all.findIndex((x) => textOf(x) === textOf(option)));
      answers.push({ options: distinct.slice(0, alternatives + 1), near: alternatives ? direction.memory.near(text) : [] });
    }
    return answers;
  },

  write(request) {
    const [{ paragraphs, write }, remaining] = [opened(request), request.translations.values()];
    return base64Of(new TextEncoder().encode(write(paragraphs.map((pieces) => assembled(pieces, () => remaining.next().value)))));
  },
};

let queue = Promise.resolve(); // the runtime takes one call at a time
onmessage = ({ data: { id, name, request } }) => {
  queue = queue
    .then(() => requests[name](request))
    .then((answer) => postMessage({ id, answer }), (error) => postMessage({ id, error: String(error) }));
};
