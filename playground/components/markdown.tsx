// markdown-it only parses. Its tokens become elements here, so a model's text is never read as HTML.

import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { useMemo } from "preact/hooks";
import { CopyButton } from "./icon-button.tsx";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

export function Markdown({ text }: { text: string }) {
  const content = useMemo(() => treeOf(parser.parse(text, {})), [text]);
  return <div class="markdown">{content}</div>;
}

/** The parser does not limit how far emphasis nests, and a model that repeats itself could overflow the stack. */
const MAX_DEPTH = 64;

function treeOf(tokens: Token[]): ComponentChild[] {
  return childrenOf(tokens.filter(({ nesting, level }) => nesting === 0 || level < MAX_DEPTH).values());
}

/** The tokens are a flat list. This takes those up to the one that closes their parent. */
function childrenOf(tokens: Iterator<Token>): ComponentChild[] {
  const children: ComponentChild[] = [];
  for (let next = tokens.next(); !next.done && next.value.nesting >= 0; next = tokens.next()) {
    const token = next.value;
    children.push(token.nesting > 0 ? branchOf(token, childrenOf(tokens)) : leafOf(token));
  }
  return children;
}

function branchOf(token: Token, children: ComponentChild[]): ComponentChild {
  // The paragraphs of a tight list are hidden.
  if (token.hidden) return children;
  if (token.tag === "a") return linkOf(token.attrGet("href"), children);
  // Each outermost block takes its direction from its own first letter.
  const dir = token.block && token.level === 0 ? "auto" : undefined;
  if (token.tag === "ol") return h("ol", { dir, start: Number(token.attrGet("start") ?? 1) }, children);
  // A wide table scrolls, which a keyboard must be able to do too.
  if (token.tag === "table") return h("table", { dir, tabIndex: 0 }, children);
  // The parser's only style is a column's alignment.
  return h(token.tag, { dir, style: token.attrGet("style") }, children);
}

function leafOf(token: Token): ComponentChild {
  switch (token.type) {
    case "inline":
      return treeOf(token.children ?? []);
    case "code_inline":
      return <code dir="ltr">{token.content}</code>;
    case "fence":
    case "code_block":
      return <CodeBlock title={token.info} code={token.content} />;
    case "softbreak":
    case "hardbreak":
    case "hr":
      return h(token.tag, null);
    case "image":
      // Loading the image would leak to its host whatever the model had put in the URL.
      return linkOf(token.attrGet("src"), token.content || "Image");
    default:
      return token.content;
  }
}

function linkOf(url: unknown, children: ComponentChild): ComponentChild {
  if (!url) return children;
  return (
    <a href={String(url)} title={String(url)} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}

export function CodeBlock({ title, code, shown = code }: { title: string; code: string; shown?: string }) {
  return (
    <figure class="code" dir="ltr">
      <figcaption>
        <span>{title}</span>
        <CopyButton text={code} label="Copy the code" />
      </figcaption>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls. */}
      <pre tabIndex={0}>{shown}</pre>
    </figure>
  );
}
