import type { ApiCall } from "../api/call.ts";
import { useConnection } from "../hooks/use-connection.ts";
import { useStorage } from "../hooks/use-storage.ts";
import { curlOf } from "../snippets/curl.ts";
import { pythonOf } from "../snippets/python.ts";
import { typescriptOf } from "../snippets/typescript.ts";
import { Choice } from "./choice.tsx";
import { Dialog } from "./dialog.tsx";
import { CodeBlock } from "./markdown.tsx";

const LANGUAGES = [
  { name: "curl", write: curlOf, hint: "For bash or zsh." },
  { name: "Python", write: pythonOf, hint: "It needs the package requests." },
  { name: "TypeScript", write: typescriptOf, hint: "For Node, as a module. It needs no package." },
];

export interface CodeProps {
  /** More than one where an action takes several requests. */
  calls: ApiCall[];
  /** The file that the reply goes to. */
  output?: string;
  /** What to replace before running it. */
  note?: string;
}

export function CodeDialog({ calls, output, note, onClose }: CodeProps & { onClose(): void }) {
  const needsKey = Boolean(useConnection().key);
  const [chosen, choose] = useStorage("language");
  const { name, write, hint } = LANGUAGES.find(({ name }) => name === chosen) ?? LANGUAGES[0];
  const blocks = calls.map((call) => {
    const code = write(call, { origin: location.origin, needsKey, output });
    const shown = code.replace(/(;base64,[\w+/]{24})[\w+/=]{200,}/g, "$1…");
    return { title: `${call.method ?? "POST"} ${call.path}`, code, shown };
  });
  return (
    <Dialog title="The request as code" onClose={onClose}>
      <Choice label="Language" options={LANGUAGES.map(({ name }) => name)} value={name} onChange={choose} />
      <p class="hint">
        {hint}
        {note && ` ${note}`}
        {needsKey && " Your key is left out: export it as KEY first."}
        {calls.some(({ file }) => file) && " Run it in the folder that holds the file."}
        {blocks.some(({ code, shown }) => shown !== code) && " Pictures are cut short here, and copied whole."}
      </p>
      {blocks.map((block, index) => (
        <CodeBlock key={index} {...block} />
      ))}
    </Dialog>
  );
}
