// Turns Markdown into DOM nodes. It covers what models write: GitHub's dialect without HTML, which
// stays text. An image becomes a link, so that an answer cannot make the browser fetch anything.

import { copyButton, element } from "./dom.js";

/** Quotes, lists and emphasis that are nested deeper than this stay text. */
const MAX_DEPTH = 24;

// Inline syntax. Each repetition is bounded or ends at the next character that could begin the same
// syntax, so that no text takes quadratic time.

const LABEL = /(?:[^[\]]|\[[^[\]]*\]){0,999}/.source;
const TARGET = /(?:[^\s()]|\([^\s()]*\)){0,2000}/.source;
const INLINE = [
  /(?<ticks>`+)/.source,
  // TeX is shown as it was written, since its `_`, `*` and `\` are not Markdown's.
  /(?<math>\$\$[^$]+\$\$|\$(?!\s)[^$\n`]*[^\s$`]\$(?!\d)|\\\(.{1,200}?\\\))/.source,
  /\\(?<escaped>[!-/:-@[-`{-~])/.source,
  `!?\\[(?<label>${LABEL})\\]\\((?<target>${TARGET})(?: "[^"\\n]*")?\\)`,
  /<(?<bracketed>(?:https?|mailto):[^\s<>]+)>/.source,
  /(?<address>\bhttps?:\/\/(?:[^\s<>()*`]|\([^\s<>()]*\))*(?:[\p{L}\p{N}/=]|\([^\s<>()]*\)))/u.source,
  /(?<lineBreak><br ?\/?>)/.source,
  /&(?<entity>amp|lt|gt|quot|nbsp);/.source,
  /(?<marks>\*+|_+|~+)/.source,
].join("|");
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0" };

/** Returns null for an address that could run a script, or that is relative to this server. */
function link(address, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  const properties = { href: address, title: address, target: "_blank", rel: "noreferrer" };
  return element("a", properties, children);
}

/** Takes a run of `*`, `_` or `~`, which may close emphasis that `openers` began, or open more. */
function emphasize(nodes, openers, marks, before = " ", after = " ") {
  const mark = marks[0];
  const [followsWord, precedesWord] = [before, after].map((side) => /[\p{L}\p{N}]/u.test(side));
  // These are the marks in snake_case, 2*3*4 and ~5 km.
  const isInWord = followsWord && precedesWord && (mark === "_" || marks === "*");
  if (isInWord || marks.length > 3 || (mark === "~" && marks !== "~~")) return nodes.push(marks);

  const mayOpen = !/[\s)\]}.,;:]/.test(after);
  const mayClose = !/[\s([{]/.test(before);
  let count = marks.length;
  while (mayClose && count > 0) {
    const matches = (opener) => opener.mark === mark && (!precedesWord || opener.count === count);
    const depth = openers.findLastIndex(matches);
    if (depth < 0) break;
    const opener = openers[depth];
    const used = Math.min(2, count, opener.count);
    const tag = mark === "~" ? "del" : used === 2 ? "strong" : "em";
    nodes.push(element(tag, {}, nodes.splice(opener.index + 1)));
    count -= used;
    opener.count -= used;
    nodes[opener.index] = mark.repeat(opener.count);
    openers.length = opener.count > 0 ? depth + 1 : depth;
  }
  if (mayOpen && count > 0) openers.push({ mark, count, index: nodes.length });
  if (openers.length > MAX_DEPTH) openers.shift();
  nodes.push(mark.repeat(count));
}

function inline(text, isInLink = false) {
  const nodes = [];
  const openers = [];
  const syntax = new RegExp(INLINE, "gu");
  let end = 0;
  for (let match; (match = syntax.exec(text)); syntax.lastIndex = end) {
    const { ticks, math, escaped, label, target, bracketed, address, lineBreak, entity, marks } =
      match.groups;
    nodes.push(text.slice(end, match.index));
    end = syntax.lastIndex;
    if (ticks) {
      const closing = new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g");
      closing.lastIndex = end;
      const close = closing.exec(text);
      const code = close && text.slice(end, close.index).replace(/^ (.+) $/, "$1");
      nodes.push(close ? element("code", {}, [code]) : ticks);
      if (close) end = closing.lastIndex;
    } else if (marks) emphasize(nodes, openers, marks, text[match.index - 1], text[end]);
    else if (math || escaped || entity) nodes.push(math ?? escaped ?? ENTITIES[entity]);
    else if (lineBreak) nodes.push(element("br"));
    else if (isInLink) nodes.push(label ?? match[0]);
    else {
      const url = target ?? bracketed ?? address;
      nodes.push(link(url, label ? inline(label, true) : [url]) ?? match[0]);
    }
  }
  nodes.push(text.slice(end));
  return nodes;
}

// Blocks. Each reader looks at `lines[start]`. If its kind of block begins there, it returns the
// node and the index of the line after the block.

const FENCE = /^\s*(`{3,}(?![^`]*`)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?:\s*\1){2,}\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^\s*(?:[-*+]|(\d{1,9})[.)])(?:[ \t]{1,4}|$)/;

const isBlank = (line) => line.trim() === "";
const beginsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(line));
const widthOf = (text) => text.replaceAll("\t", "    ").length;
const indentOf = (line) => widthOf(line.match(/^[ \t]*/)[0]);

function dedent(line, columns) {
  let index = 0;
  while (columns > 0 && /[ \t]/.test(line[index] ?? "")) columns -= widthOf(line[index++]);
  return line.slice(index);
}

/** Returns the index of the first line from `start` on that does not belong. */
function skip(lines, start, belongs) {
  while (start < lines.length && belongs(lines[start], start)) start++;
  return start;
}

function codeBlock(lines, language = "") {
  const code = lines.join("\n");
  return element("figure", { className: "code" }, [
    element("figcaption", {}, [language, copyButton("Copy code", () => code)]),
    element("pre", { tabIndex: 0 }, [element("code", {}, [code])]),
  ]);
}

/** A fence that is still open, as it is while an answer streams, runs to the end. */
function readFencedCode(lines, start) {
  const [, fence, language] = lines[start].match(FENCE) ?? [];
  if (!fence) return null;
  const indent = indentOf(lines[start]);
  const closing = new RegExp(`^\\s*${fence[0]}{${fence.length},}\\s*$`);
  const end = skip(lines, start + 1, (line) => !closing.test(line) || indentOf(line) > indent + 3);
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent));
  return [codeBlock(code, language), end + 1];
}

function readIndentedCode(lines, start) {
  if (indentOf(lines[start]) < 4) return null;
  let end = skip(lines, start, (line) => isBlank(line) || indentOf(line) >= 4);
  while (isBlank(lines[end - 1])) end--;
  return [codeBlock(lines.slice(start, end).map((line) => dedent(line, 4))), end];
}

function readHeading(lines, start) {
  const [, hashes, text] = lines[start].match(HEADING) ?? [];
  return hashes && [element(`h${hashes.length}`, { dir: "auto" }, inline(text)), start + 1];
}

function readRule(lines, start) {
  return RULE.test(lines[start]) && [element("hr"), start + 1];
}

function readQuote(lines, start, depth) {
  const end = skip(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && [element("blockquote", {}, blocks(inner, depth + 1)), end];
}

function readList(lines, start, depth) {
  const first = lines[start].match(ITEM);
  if (!first) return null;
  const list = first[1] ? element("ol", { start: Number(first[1]) }) : element("ul");
  for (let marker; (marker = lines[start]?.match(ITEM)); ) {
    if (!marker[1] !== !first[1] || RULE.test(lines[start])) break;
    // Models indent carelessly, so two columns are enough to stay in an item.
    const indent = indentOf(lines[start]) + 2;
    const continues = (line, index) => !isBlank(lines[index - 1]) && !beginsBlock(line);
    const end = skip(lines, start + 1, (line, index) => {
      return isBlank(line) || indentOf(line) >= indent || continues(line, index);
    });
    const text = lines[start].slice(marker[0].length);
    const rest = lines.slice(start + 1, end);
    const indents = rest.filter((line) => !isBlank(line)).map(indentOf);
    const margin = indents.reduce((a, b) => (b >= indent ? Math.min(a, b) : a), widthOf(marker[0]));
    const inner = rest.map((line) => dedent(line, margin));
    inner.unshift(text.replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ "));
    list.append(element("li", {}, blocks(inner, depth + 1)));
    start = end;
  }
  return [list, start];
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function beginsTable(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return false;
  return cellsOf(lines[start + 1]).every((cell) => /^:?-+:?$/.test(cell));
}

function readTable(lines, start) {
  if (!beginsTable(lines, start)) return null;
  const alignments = cellsOf(lines[start + 1]).map((cell) => {
    return !cell.endsWith(":") ? "" : cell.startsWith(":") ? "center" : "right";
  });
  const row = (tag, line) => {
    const cell = (text, at) => element(tag, { className: alignments[at] ?? "" }, inline(text));
    return element("tr", {}, cellsOf(line).map(cell));
  };
  const end = skip(lines, start + 2, (line) => line.includes("|"));
  const table = element("table", {}, [
    element("thead", {}, [row("th", lines[start])]),
    element("tbody", {}, lines.slice(start + 2, end).map((line) => row("td", line))),
  ]);
  return [element("div", { className: "table", tabIndex: 0 }, [table]), end];
}

/** A paragraph keeps its line breaks, as poems and addresses need them. */
function readParagraph(lines, start) {
  const end = skip(lines, start + 1, (line, index) => {
    return !isBlank(line) && !beginsBlock(line) && !beginsTable(lines, index);
  });
  const text = lines.slice(start, end).map((line) => line.trim()).join("\n");
  return [element("p", { dir: "auto" }, inline(text)), end];
}

const READERS = [
  readFencedCode,
  readHeading,
  readRule,
  readQuote,
  readList,
  readTable,
  readIndentedCode,
  readParagraph,
];

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, [lines.join("\n")])];
  const nodes = [];
  for (let start = 0; (start = skip(lines, start, isBlank)) < lines.length; ) {
    for (const read of READERS) {
      const block = read(lines, start, depth);
      if (!block) continue;
      nodes.push(block[0]);
      start = block[1];
      break;
    }
  }
  return nodes;
}

/** Returns a node for each block of the text. */
export function markdown(text) {
  return blocks(text.split(/\r\n?|\n/), 0);
}
