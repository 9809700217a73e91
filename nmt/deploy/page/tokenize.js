// The tokenizers of nmt/text/, for the page. A test holds the two equal.

const [BOS, EOS, UNK] = [1, 2, 3];
const SPACE = "▁";
const WHITE = /[\s\x1c-\x1f\x85]+/u;

const clean = (text) => text.replaceAll("\ufeff", "").split(WHITE).filter(Boolean).join(" ").normalize("NFC");
const byteOf = (piece) => (/^<0x[0-9A-F]{2}>$/.test(piece) ? parseInt(piece.slice(3, 5), 16) : null);
const inBytes = (text) =>
  [...new TextEncoder().encode(text)].map((byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);

function spelt(pieces) {
  const bytes = pieces.flatMap((piece) => byteOf(piece) ?? [...new TextEncoder().encode(piece.replaceAll(SPACE, " "))]);
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(new Uint8Array(bytes));
}

class Tokenizer {
  constructor({ name, lowercase, vocabulary, habits }, patterns) {
    Object.assign(this, { name, lowercase, vocabulary, patterns, habits: new Map(Object.entries(habits)) });
    const entries = vocabulary.map((token, id) => [token, id]).slice(UNK + 1);
    const folded = name === "word" ? entries.map(([token, id]) => [this.folded(token), id]) : [];
    this.ids = new Map([...folded, ...entries]);
    this.characters = new Set(entries.map(([token]) => (byteOf(token) === null ? token : "")).join(""));
    this.kept = new Set(vocabulary.join("").match(patterns.invisible));
    if (name === "subword") this.kept.delete("\u200b");
  }

  visible(text) {
    const breaks = new Set([...text.matchAll(this.patterns.wordBreak)].map((found) => found.index));
    const wordBreak = this.name === "subword" ? "\u200b" : " ";
    const shown = text.replace(this.patterns.invisible, (mark, at) =>
      this.kept.has(mark) ? mark : breaks.has(at) ? wordBreak : "",
    );
    return shown === text ? text : clean(shown) || text;
  }

  folded(text) {
    if (this.name === "word") text = text.normalize("NFKC").replace(/[’`]/g, "'");
    return this.lowercase ? text.toLowerCase() : text;
  }

  split(text) {
    text = this.folded(this.visible(text));
    if (this.name === "word") return text.match(this.patterns.wordOrMark) ?? [];
    if (this.name === "whitespace") return text.split(WHITE).filter(Boolean);
    return ` ${text}`.split(SPACE).flatMap((part, index) => [...(index ? inBytes(SPACE) : []), ...this.pieces(part)]);
  }

  // Byte-pair encoding: the pair with the lowest id was learnt first, and merges first. No piece spans two words.
  pieces(text) {
    return text.split(/(?= )/).flatMap((word) => {
      const pieces = [...word.replace(" ", SPACE)];
      for (;;) {
        const ids = pieces.slice(1).map((piece, place) => this.ids.get(pieces[place] + piece) ?? Infinity);
        const place = ids.indexOf(ids.reduce((a, b) => Math.min(a, b), Infinity));
        if (place < 0 || ids[place] === Infinity) break;
        pieces.splice(place, 2, pieces[place] + pieces[place + 1]);
      }
      return pieces.flatMap((piece) => (this.ids.has(piece) ? piece : inBytes(piece)));
    });
  }

  encode(tokens) {
    return tokens.map((token) => this.ids.get(token) ?? UNK);
  }

  knows(text, mostPieces) {
    const tokens = this.split(text).filter((token) => token !== SPACE);
    return tokens.length <= mostPieces && tokens.every((token) => this.ids.has(token) && byteOf(token) === null);
  }

  join(tokens) {
    let text = this.name === "subword" ? spelt(tokens) : tokens.join(" ");
    if (this.name === "word") {
      const spaces = this.spacesBefore(tokens.map((token) => this.folded(token)));
      text = tokens.map((token, place) => (spaces[place] ? ` ${token}` : token)).join("");
    }
    return text.split(WHITE).filter(Boolean).join(" ");
  }

  // As text/words.py.
  spacesBefore(tokens) {
    const { singleQuotation, surplusSpaces, quotation, spacedWord } = this.patterns;
    const text = tokens.join(" ").replace(singleQuotation, "$1'$2'").replace(surplusSpaces, "").replace(quotation, "$1$2$3");
    const kind = (token) => (token.search(spacedWord) === 0 ? "a" : token);
    let position = 0;
    return tokens.map((token, place) => {
      const [start, left] = [text.indexOf(token, position), tokens[place - 1]];
      const byRule = start > position;
      position = start + token.length;
      return place > 0 && (this.habits.get(`${left} ${token}`) ?? this.habits.get(`${kind(left)}|${kind(token)}`) ?? byRule);
    });
  }
}
