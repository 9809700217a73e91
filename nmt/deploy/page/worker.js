// Runs the model away from the page's own thread. It answers the same two requests as the server does.

let ort, settings, graphs, source, target;

async function unpacked(text) {
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function searched(sentence, to, beamSize, nBest) {
  const read = source.split(clean(sentence.read)).slice(0, settings.mostTokens);
  const found = await beamSearch(graphs, settings, settings.tags[to], source.encode(read), beamSize, nBest);
  return found.map(({ ids, attention }) => {
    const tokens = ids.map((id, step) => {
      const weights = read.map((token, place) => (attention[step][place] ?? 0) + isAlphanumeric(token));
      const copied = id === UNK && settings.search.replace_unknown && attention[step].some(Boolean);
      return copied ? read[placeOfLargest(weights)] : target.vocabulary[id];
    });
    return restored(sentence, target.join(tokens), source.words(read), target.words(tokens), attention, settings);
  });
}

const requests = {
  async start({ packed, ...given }) {
    settings = given.settings;
    for (const name in settings.patterns) settings.patterns[name] = new RegExp(settings.patterns[name], "gu");
    [source, target] = [settings.source, settings.target].map((side) => new Tokenizer(side, settings.patterns));
    const [runtime, wasm, encoder, step] = await Promise.all(
      [packed.runtime, packed.wasm, packed.encoder, packed.step].map(unpacked),
    );
    // A page opened from disk may import nothing but a data URL, against which the runtime could resolve no address.
    const code = new TextDecoder().decode(runtime).replaceAll("import.meta.url", '"about:blank"');
    ort = await import(`data:text/javascript,${encodeURIComponent(code)}`);
    Object.assign(ort.env.wasm, { wasmBinary: wasm, numThreads: 1 });
    graphs = { encoder: await ort.InferenceSession.create(encoder), step: await ort.InferenceSession.create(step) };
  },

  split({ text }) {
    const pieces = splitDocument(text, settings, (part) => source.split(clean(part)).length > settings.longestSentence);
    return pieces.map((piece) => (typeof piece === "string" ? piece : { text: piece.text }));
  },

  async sentence({ text, target: to, alternatives }) {
    const [sentence, { beam_size }] = [withStandIns(text, settings), settings.search];
    const [best] = await searched(sentence, to, beam_size, 1);
    const others = alternatives ? await searched(sentence, to, Math.max(beam_size, alternatives + 1), alternatives + 1) : [];
    const textOf = ({ parts }) => parts.map(([part]) => part).join("");
    const distinct = new Map([best, ...others].map((one) => [textOf(one), one]));
    return [...distinct.values()].slice(0, alternatives + 1);
  },
};

let queue = Promise.resolve(); // the runtime takes one call at a time
onmessage = ({ data: { id, name, request } }) => {
  queue = queue
    .then(() => requests[name](request))
    .then((answer) => postMessage({ id, answer }), (error) => postMessage({ id, error: String(error) }));
};
