// The beam search and the rules of nmt/search/, for one sentence. A test holds the two equal.

const longs = (values, dims = [values.length]) => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), dims);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

function mostRepeats(ids) {
  const counts = new Map();
  ids.slice(1).forEach((id, place) => counts.set(`${ids[place]} ${id}`, (counts.get(`${ids[place]} ${id}`) ?? 0) + 1));
  return Math.max(1, ...counts.values());
}

function timesWritten(written, token, size) {
  const ngram = [...written.slice(written.length - size + 1), token];
  return written.filter((_, start) => ngram.every((id, offset) => written[start + offset] === id)).length;
}

// The first candidate is EOS.
function allowed(candidates, written, { limit, repeats, wanted }, { search, target }) {
  const missing = wanted.filter((token) => !written.includes(token));
  const end = { token: EOS, logProb: candidates[0].logProb - constants.missingPenalty * missing.length };
  const others = candidates.slice(1).filter(({ token }) => missing.includes(token) || !target.placeholders.includes(token));
  if (written.length - 1 === limit) return [end];
  const size = search.no_repeat_ngram;
  const writable = others.filter(({ logProb }) => logProb > -Infinity);
  const fresh = writable.filter(({ token }) => !size || timesWritten(written, token, size) < repeats);
  const mayEnd = ![BOS, ...target.invisible].includes(written.at(-1));
  return [...(mayEnd ? [end] : []), ...(fresh.length ? fresh : writable)];
}

// One step of the model, which updates the state.
async function advance(graphs, state, tokens, parents, width) {
  const rows = (pick) => longs(tokens.map(pick));
  const inputs = { ...state, width, tokens: longs(tokens), parent: longs(parents) };
  Object.assign(inputs, { following: rows(() => EOS), sentence: rows(() => 0), place: rows((_, row) => row) });
  const step = await graphs.step.run(Object.fromEntries(graphs.step.inputNames.map((name) => [name, inputs[name]])));
  for (const name in step) if (name.startsWith("next_")) state[name.slice(5)] = step[name];
  return step;
}

const encoded = (graphs, tags, ids) => graphs.encoder.run({ source: longs([...tags, ...ids, EOS], [1, tags.length + ids.length + 1]) });

// As the model would have it if it wrote these tokens.
async function attentionAlong(graphs, tags, ids, written) {
  const [state, rows] = [await encoded(graphs, tags, ids), []];
  for (const token of [BOS, ...written.slice(0, -1)])
    rows.push(withoutTags((await advance(graphs, state, [token], [0], longs([1]))).attention.data, tags));
  return rows;
}

function withoutTags(weights, tags) {
  const rest = [...weights.slice(tags.length)];
  return rest.map((weight) => weight / (sum(rest) || 1));
}

// Gives up to nBest hypotheses, best first, each with its ids and a row of attention for each of them.
async function beamSearch(graphs, settings, tags, ids, beamSize, nBest) {
  const { max_length, max_length_ratio, length_penalty, beam_margin, no_repeat_ngram } = settings.search;
  const limit = Math.min(max_length, Math.floor(ids.length * (max_length_ratio ?? Infinity) + 10));
  const wanted = settings.target.placeholders.filter((_, place) => ids.includes(settings.source.placeholders[place]));
  const rules = { limit, repeats: mostRepeats(ids), wanted };
  const state = await encoded(graphs, tags, ids);
  const width = longs([beamSize + (no_repeat_ngram ? constants.spareCandidates : 0) + settings.target.placeholders.length]);
  const finished = [];
  let beam = [{ written: [BOS], total: 0, parent: 0, attention: [] }];
  while (beam.length) {
    const step = await advance(graphs, state, beam.map((one) => one.written.at(-1)), beam.map((one) => one.parent), width);

    const continuations = beam.flatMap((one, parent) => {
      const row = ({ data, dims }) => data.slice(parent * dims[1], (parent + 1) * dims[1]);
      const [logProbs, attention] = [row(step.log_probs), [...one.attention, withoutTags(row(step.attention), tags)]];
      const candidates = [...row(step.candidates)].map((id, place) => ({ token: Number(id), logProb: logProbs[place] }));
      return allowed(candidates, one.written, rules, settings).map(({ token, logProb }) => {
        return { written: [...one.written, token], total: Math.fround(one.total + logProb), parent, attention };
      });
    });
    const taken = new Set([...continuations].sort((a, b) => b.total - a.total).slice(0, beamSize - finished.length));
    const penalty = beam[0].written.length ** length_penalty;
    beam = [];
    for (const one of continuations.filter((one) => taken.has(one))) {
      one.written.at(-1) === EOS ? finished.push({ ...one, score: one.total / penalty }) : beam.push(one);
    }
    finished.sort((a, b) => b.score - a.score);
    const [toBeat, leader] = [finished[nBest - 1]?.score ?? -Infinity, largest(beam.map((one) => one.total))];
    if (!(leader / (limit + 1) ** length_penalty > toBeat)) break;
    if (nBest === 1) beam = beam.filter((one) => Math.max(toBeat * penalty, leader) - one.total <= beam_margin);
  }
  return finished.slice(0, nBest).map(({ written, attention, total }) => {
    const logProbability = total + constants.missingPenalty * wanted.filter((token) => !written.includes(token)).length;
    return { ids: written.slice(1, -1), attention, logProbability, cutShort: written.length - 2 >= limit };
  });
}
